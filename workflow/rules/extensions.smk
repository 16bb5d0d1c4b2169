# Section 5 and Appendix D of Peng et al. 2025. The corollaries go through the rules of sgd.smk.


rule rates:
    """Simulates Theorems 3 to 5 on one convex problem.

    Runs families/extensions/stages.py:rates. Its key covers the settings in `Rates`: the sample
    sizes, the repeats and the seed.
    """
    input:
        study.needs("rates"),
    output:
        study.artifact("rates"),
    log:
        study.log("rates"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))
