# The Hessian of each model's training loss, at the weights that the rule `train` has cached.


rule directional_curvature:
    """The curvature along one model's distance from the others, for the alignment."""
    input:
        study.needs(
            "directional_curvature",
            data="prepare",
            model="train",
            others="train",
            trace="hessian_trace",
        ),
    output:
        study.artifact("directional_curvature"),
    log:
        study.log("directional_curvature"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule spectrum:
    """One model's largest eigenvalues, and the density of them all."""
    input:
        study.needs(
            "spectrum", data="prepare", model="train", others="train", trace="hessian_trace"
        ),
    output:
        study.artifact("spectrum"),
    log:
        study.log("spectrum"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))
