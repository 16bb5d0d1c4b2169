rule user_bound:
    """One of the user's bounds, on one cell."""
    input:
        study.inputs,
    output:
        study.artifact("user_bound"),
    log:
        study.log("user_bound"),
    priority: study.priority
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))


rule audit_split:
    """Checks the approximations in one split's bounds."""
    input:
        study.inputs,
    output:
        study.artifact("audit_split"),
    log:
        study.log("audit_split"),
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))


rule audit_rounding:
    """What float32 rounding makes of one split's trajectory term."""
    input:
        study.inputs,
    output:
        study.artifact("audit_rounding"),
    log:
        study.log("audit_rounding"),
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))


rule rates:
    """Theorems 3 to 5 on one convex problem."""
    input:
        study.inputs,
    output:
        study.artifact("rates"),
    log:
        study.log("rates"),
    threads: study.threads
    resources:
        **study.resources,
    run:
        study.run(study.job(wildcards))
