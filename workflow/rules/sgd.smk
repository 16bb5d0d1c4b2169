# Peng et al. 2025. On a cluster, a split's first four stages share a submission, and
# real_noise joins them if all the splits do.


rule hessian_trace:
    """Losses and Hessian traces at one split's trained weights."""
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
    """One split's model on the other splits' training sets, for the finer gap."""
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
    """Theorem 2's perturbation for every lambda, from one Lanczos run."""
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
    """Losses and Hessian traces at the perturbed weights."""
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
    """Losses with Gaussian noise on one split's weights, for the exact bounds."""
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
    """Losses of one split under noise that is shaped by the other splits' curvature."""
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
    """One of the user's bounds, on one cell."""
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
    """A small file that stands for one finished cell."""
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
    """Checks the approximations in one split's bounds."""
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
    """What float32 rounding makes of one split's trajectory term."""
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
