rule hessian_trace:
    """Losses and Hessian traces at one split's trained weights."""
    input:
        study.inputs,
    output:
        study.artifact("hessian_trace"),
    log:
        study.log("hessian_trace"),
    group:
        "estimate"
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))


rule ihvp:
    """Theorem 2's perturbation for every lambda, from one Lanczos run."""
    input:
        study.inputs,
    output:
        study.artifact("ihvp"),
    log:
        study.log("ihvp"),
    group:
        "estimate"
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))


rule bound:
    """Losses and Hessian traces at the perturbed weights."""
    input:
        study.inputs,
    output:
        study.artifact("bound"),
    log:
        study.log("bound"),
    group:
        "estimate"
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))
