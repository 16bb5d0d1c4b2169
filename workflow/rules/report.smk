rule figures:
    """Every figure, Table 1 and bounds.csv."""
    input:
        study.outputs("figures"),
        study.summaries("figures"),


rule summaries:
    """Every cell's summary, for `genbounds merge`, and no figure."""
    input:
        study.summaries("summaries"),


rule summary:
    """A small file that stands for one finished cell."""
    input:
        study.inputs,
    output:
        study.summary,
    log:
        study.summary_log,
    priority: QUICK
    localrule: True
    run:
        study.run(study.job(wildcards))


# One rule for each figure and table. Its stamp is named by a key over all that it shows.
for target, planned in study.plan.reports.items():

    rule:
        name:
            target
        input:
            study.results(target),
        output:
            [
                report(
                    str(path),
                    caption="../captions/result.rst",
                    category="Tables" if path.suffix in (".csv", ".md") else "Figures",
                )
                for path in planned.settings.outputs
                if path.suffix not in (".pdf", ".tex")
            ],
            [str(path) for path in planned.settings.outputs if path.suffix in (".pdf", ".tex")],
            stamp=str(planned.path),
        log:
            str(planned.log),
        priority: QUICK
        localrule: True
        params:
            caption=planned.settings.caption,
            key=planned.key,
        run:
            study.run(study.plan.reports[rule])


for target in study.absent_targets:

    rule:
        name:
            target
        input:
            study.refusal(target),
