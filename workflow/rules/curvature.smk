# The Hessian of each model's training loss, at the weights that the rule `train` has cached.


rule directional_curvature:
    """Measures the curvature along one model's distance from the others, for the alignment.

    Runs families/curvature/stages.py:directional_curvature. Its key covers the settings in
    `HessianTraceSettings`: those of the training, the loss and the trace.
    """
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
    """Estimates the largest eigenvalues of one model's Hessian, and the density of them all.

    Runs families/curvature/stages.py:spectrum. Its key covers the settings in
    `HessianTraceSettings`: those of the training, the loss and the trace.
    """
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
