# Peng et al. 2025. On a cluster, a split's first four stages share a submission, and
# real_noise joins them if all the splits do.


rule hessian_trace:
    """Measures one split's losses and Hessian traces at its trained weights, for both propositions.

    Runs families/sgd/stages/estimation.py:hessian_trace. Its key covers the settings in
    `HessianTraceSettings`: those of the training, the loss and the trace.
    """
    input:
        study.needs("hessian_trace", data="prepare", model="train", others="train"),
    output:
        study.artifact("hessian_trace"),
    log:
        study.log("hessian_trace"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule cross_losses:
    """Scores one split's model on the other splits' training sets, for a finer estimate of the gap.

    Runs families/sgd/stages/estimation.py:cross_losses. Its key covers the settings in
    `HessianTraceSettings`: those of the training, the loss and the trace.
    """
    input:
        study.needs(
            "cross_losses", data="prepare", model="train", others="train", trace="hessian_trace"
        ),
    output:
        study.artifact("cross_losses"),
    log:
        study.log("cross_losses"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule ihvp:
    """Solves for Theorem 2's shift of one split's weights, for every λ in one Lanczos run.

    Runs families/sgd/stages/estimation.py:ihvp. Its key covers the settings in `IhvpSettings`:
    those of hessian_trace, the lambdas and the solver's. The name is short for
    inverse-Hessian-vector product. The output is temporary unless `keep_solutions` is true.
    """
    input:
        study.needs(
            "ihvp",
            data="prepare",
            model="train",
            others="train",
            trace="hessian_trace",
        ),
    output:
        study.artifact("ihvp"),
    log:
        study.log("ihvp"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule bound:
    """Measures one split's losses and Hessian traces at its shifted weights, for Theorem 2.

    Runs families/sgd/stages/estimation.py:bound. Its key covers the settings in `BoundSettings`:
    those of ihvp, and how batch-norm statistics are shifted.
    """
    input:
        study.needs("bound", data="prepare", model="train", others="train", solve="ihvp"),
    output:
        study.artifact("bound"),
    log:
        study.log("bound"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule real_noise:
    """Measures one split's losses with Gaussian noise on its weights, for the exact bounds.

    Runs families/sgd/stages/estimation.py:real_noise. Its key covers the settings in
    `RealNoiseSettings`: those of bound, and the number of draws.
    """
    input:
        study.needs(
            "real_noise",
            data="prepare",
            model="train",
            others="train",
            solve="ihvp",
            traces="hessian_trace",
            bounds="bound",
        ),
    output:
        study.artifact("real_noise"),
    log:
        study.log("real_noise"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule shaped_noise:
    """Measures one split's losses under noise that is shaped by the other splits' curvature.

    Runs families/sgd/stages/estimation.py:shaped_noise. Its key covers the settings in
    `ShapedNoiseSettings`: those of hessian_trace, and the number of draws.
    """
    input:
        study.needs(
            "shaped_noise", data="prepare", model="train", others="train", traces="hessian_trace"
        ),
    output:
        study.artifact("shaped_noise"),
    log:
        study.log("shaped_noise"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule user_bound:
    """Calls one of the user's bounds on one cell.

    Runs families/sgd/stages/user_bound.py:user_bound. Its key covers the settings in
    `UserBoundSettings`: those of hessian_trace, and the bound's arguments.
    """
    input:
        study.needs(
            "user_bound",
            data="prepare",
            models="train",
            traces="hessian_trace",
            checks="preflight",
        ),
    output:
        study.artifact("user_bound"),
    log:
        study.log("user_bound"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule summary:
    """Combines a cell's splits into its bounds, and stores them in a small file that outlives the
    cache.

    Runs families/sgd/stages/summarising.py:summary. Its key covers the settings in `Cell`: all of
    the cell's.
    """
    input:
        study.needs(
            "summary",
            traces="hessian_trace",
            crosses="cross_losses",
            bounds="bound",
            noise="real_noise",
            shaped="shaped_noise",
            user_bounds="user_bound",
        ),
    output:
        study.in_results("summaries/{cell}-{key}.json"),
    log:
        study.in_results("logs/summaries/{cell}-{key}.log"),
    priority: QUICK
    localrule: True
    run:
        runner.run(study.job(wildcards))


rule audit_split:
    """Checks the approximations in one split's bounds.

    Runs families/sgd/stages/audit.py:audit_split. Its key covers the settings in `Cell`: all of the
    cell's.
    """
    input:
        study.needs(
            "audit_split",
            data="prepare",
            model="train",
            others="train",
            traces="hessian_trace",
            bounds="bound",
        ),
    output:
        study.artifact("audit_split"),
    log:
        study.log("audit_split"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule audit_rounding:
    """Measures what float32 rounding makes of one split's trajectory term.

    Runs families/sgd/stages/audit.py:audit_rounding. Its key covers the settings in `IhvpSettings`:
    those of ihvp.
    """
    input:
        study.needs(
            "audit_rounding", data="prepare", model="train", others="train", trace="hessian_trace"
        ),
    output:
        study.artifact("audit_rounding"),
    log:
        study.log("audit_rounding"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))
