# Negrea et al. 2019.


rule langevin:
    """Makes one run of SGLD, and keeps the sums behind its bounds. An interrupted run resumes.

    Runs families/sgld/stages.py:langevin. Its key covers the settings in `Dynamics`: the data, the
    model, the step sizes and the temperature.
    """
    input:
        study.needs("langevin", data="prepare", checks="preflight"),
    output:
        study.artifact("langevin"),
    log:
        study.log("langevin"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))
