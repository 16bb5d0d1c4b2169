rule hessian_trace:
    """Losses and Hessian traces at one split's trained weights."""
    input:
        study.inputs,
    output:
        study.artifact("hessian_trace"),
    log:
        study.log("hessian_trace"),
    priority: study.priority
    group:
        "estimate"
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))


rule cross_losses:
    """One split's model on the other splits' training sets, for the finer gap."""
    input:
        study.inputs,
    output:
        study.artifact("cross_losses"),
    log:
        study.log("cross_losses"),
    priority: study.priority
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
    priority: study.priority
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
    priority: study.priority
    group:
        "estimate"
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))
