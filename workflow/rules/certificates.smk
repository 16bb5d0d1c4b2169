# Guarantees for single models. An ordinary model comes from the rule `train`.


rule pick_to_learn:
    """Trains a model on the mistakes that it picks. An interrupted training resumes.

    Runs families/certificates/stages.py:pick_to_learn. Its key covers the settings in
    `PickToLearn`: the data, the model and the method's own.
    """
    input:
        study.needs("pick_to_learn", data="prepare", checks="preflight"),
    output:
        study.artifact("pick_to_learn"),
    log:
        study.log("pick_to_learn"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule pac_bayes:
    """Trains a prior and a posterior, and counts the posterior's errors. An interrupted job
    resumes.

    Runs families/certificates/stages.py:pac_bayes. Its key covers the settings in `PacBayes`: the
    data, the model and the method's own.
    """
    input:
        study.needs("pac_bayes", data="prepare", checks="preflight"),
    output:
        study.artifact("pac_bayes"),
    log:
        study.log("pac_bayes"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule compression:
    """Trains a model that a short message describes. An interrupted training resumes.

    Runs families/certificates/stages.py:compression. Its key covers the settings in `Compression`:
    the data, the model and the method's own.
    """
    input:
        study.needs("compression", data="prepare", checks="preflight"),
    output:
        study.artifact("compression"),
    log:
        study.log("compression"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))


rule predict:
    """Stores an ordinary model's predictions on the held-out examples.

    Runs families/certificates/stages.py:predict. Its key covers the settings in `Prediction`: those
    of the training, and whether its start is pretrained.
    """
    input:
        study.needs("predict", data="prepare", model="train", checks="preflight"),
    output:
        study.artifact("predict"),
    log:
        study.log("predict"),
    group:
        study.group
    threads: study.threads
    resources:
        **study.resources,
    run:
        runner.run(study.job(wildcards))
