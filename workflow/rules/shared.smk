# The rules that every family can use. In these and in the families' own rules:
#
# - `study.needs` lists a rule's inputs, each with the rule that makes it. The plan has the files
#   themselves, and a test holds it to this list. `model` is a split's own training, and `others` are
#   the other splits'. A plural, such as `traces`, stands for that result of every split.
# - Snakemake ignores the inputs' times, since a changed input changes the key in the output's path.
# - `study.group` bundles short jobs into one submission on a cluster.
# - The job carries its own input and output paths, so `run` passes it nothing else.


rule prepare:
    """Finds or downloads a data set, and stores it in one compact form.

    Runs engine/stages/preparation.py:prepare. Its key covers the settings in `Source`: the data set
    and how it is read. It runs on the login node, since compute nodes may have no network.
    """
    input:
        study.needs("prepare"),
    output:
        study.artifact("prepare"),
    log:
        study.log("prepare"),
    priority: QUICK
    localrule: True
    run:
        runner.run(study.job(wildcards))


rule features:
    """Passes a data set through a frozen, pretrained backbone, once for every job that uses it.

    Runs engine/stages/preparation.py:features. Its key covers the settings in `Source`: the data
    set and the backbone.
    """
    input:
        study.needs("features", data="prepare"),
    output:
        study.artifact("features"),
    log:
        study.log("features"),
    priority: QUICK
    group:
        study.group
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule preflight:
    """Checks the device, the data and the user's code on the machine where the trainings will run.

    Runs engine/stages/checks.py:preflight. Its key covers the jobs that it checks.
    """
    input:
        study.needs("preflight", data="prepare"),
    output:
        study.artifact("preflight"),
    log:
        study.log("preflight"),
    priority: QUICK
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule train:
    """Trains one split's model, by SGD or AdamW. An interrupted training resumes.

    Runs engine/stages/training.py:train. Its key covers the settings in `Training`: the data, the
    model, the optimiser and the seed.
    """
    input:
        study.needs("train", data="prepare", checks="preflight"),
    output:
        study.artifact("train"),
    log:
        study.log("train"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


# The stages of a family from the user's own file or package, which has no rules written out.
for stage in study.plan.plugin_stages:

    rule:
        name:
            stage.name
        input:
            study.planned_needs,
        output:
            study.artifact(stage.name),
        log:
            study.log(stage.name),
        group:
            study.group
        threads: study.threads
        resources:
            **study.resources,
        run:
            runner.run(study.job(wildcards))
