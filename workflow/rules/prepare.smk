rule prepare:
    """Finds or downloads a data set. Local, since compute nodes may have no network."""
    input:
        study.inputs,
    output:
        study.artifact("prepare"),
    log:
        study.log("prepare"),
    priority: QUICK
    localrule: True
    run:
        study.run(study.job(wildcards))


rule preflight:
    """Checks the device, the data and the user's code where the trainings will run."""
    input:
        study.inputs,
    output:
        study.artifact("preflight"),
    log:
        study.log("preflight"),
    priority: QUICK
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))
