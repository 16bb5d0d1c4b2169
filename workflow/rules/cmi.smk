# The supersample bounds.


rule supersample:
    """Trains on five masks of one supersample, and keeps the predictions. An interrupted job
    resumes.

    Runs families/cmi/stages.py:supersample. Its key covers the settings in `Training`: the data,
    the model, the optimiser and the seed.
    """
    input:
        study.needs("supersample", data="prepare", checks="preflight"),
    output:
        study.artifact("supersample"),
    log:
        study.log("supersample"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))
