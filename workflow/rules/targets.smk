# A rule for each other target that the families have planned. Which these are depends on the study:
# each of its own sweeps has a figure, for example.

written_out = {one.name for one in workflow.rules}


# A figure or a table.
for name in [name for name in study.plan.reports if name not in written_out]:

    rule:
        name:
            name
        input:
            study.reads(name),
        output:
            study.outputs(name, *study.plan.targets[name].outputs),
        log:
            study.log_of(name),
        priority: QUICK
        localrule: True
        params:
            **study.params(name),
        run:
            # `rule` is this rule's name. By the time that it runs, the loop has moved `name` on.
            runner.run(study.plan.reports[rule])


# A name for some jobs and other targets, such as `figures`.
for name in sorted(study.plan.targets.keys() - study.plan.reports.keys()):

    rule:
        name:
            name
        input:
            study.files_of(name),


# A target that other studies have, and this one cannot make.
for name in [name for name in study.plan.absent_targets if name not in written_out]:

    rule:
        name:
            name
        input:
            study.refusal(name),


# One HTML file with the default targets, and any others that are made or asked for. The name is
# given as text, since `report` is a keyword of Snakemake's.
rule:
    name:
        "report"
    input:
        study.page_needs,
    output:
        str(study.plan.page_path),
    log:
        study.in_results("logs/report.log"),
    localrule: True
    run:
        runner.run(study.page_job)
