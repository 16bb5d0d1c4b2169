rule train:
    """One split's model, by SGD or AdamW. Resumes from its checkpoint."""
    input:
        study.inputs,
    output:
        study.artifact("train"),
    log:
        study.log("train"),
    priority: study.priority
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))


rule langevin:
    """One run of SGLD, with the sums behind its bounds. Resumes from its checkpoint."""
    input:
        study.inputs,
    output:
        study.artifact("langevin"),
    log:
        study.log("langevin"),
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))
