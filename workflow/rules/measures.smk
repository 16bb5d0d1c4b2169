# Complexity measures, on the weights that the rule `train` has cached.


rule complexity:
    """Takes the complexity measures and the 0-1 errors of one split's model.

    Runs families/measures/stages.py:complexity. Its key covers the settings in `ScoreSettings`:
    those of the training and the loss.
    """
    input:
        study.needs("complexity", data="prepare", model="train"),
    output:
        study.artifact("complexity"),
    log:
        study.log("complexity"),
    priority: study.priority
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule measures_summary:
    """Stores one cell's measures in a small file that outlives the cache.

    Runs families/measures/stages.py:summary. Its key covers the settings in `ScoreSettings`: those
    of the training and the loss.
    """
    input:
        study.needs("measures_summary", measures="complexity"),
    output:
        study.in_results("summaries/measures/{cell}-{key}.json"),
    log:
        study.in_results("logs/summaries/measures/{cell}-{key}.log"),
    priority: QUICK
    localrule: True
    run:
        runner.run(study.job(wildcards))
