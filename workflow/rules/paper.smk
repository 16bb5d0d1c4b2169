# The figures and Table 1 of Peng et al. 2025, in the study's folder: results/paper/, for example.
#
# families/sgd/catalogue.py lists the sweeps and the bounds of each figure, and `study.reads` asks
# for those cells' results and no others. families/sgd/targets.py:figure draws every figure, and
# families/sgd/targets.py:table_1 writes the table. A study that lacks a figure's sweeps refuses it.


rule figure_1:
    """CIFAR-10: Proposition 1 and the gap, against the batch size and the learning rate."""
    input:
        study.reads("figure_1"),
    output:
        study.outputs("figure_1", "figures/figure_1.png", "figures/figure_1.pdf"),
    log:
        study.log_of("figure_1"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_1"),
    run:
        runner.run(study.plan.reports["figure_1"])


rule figure_2:
    """A sketch of why shifting the weights can tighten the bound. It needs no training."""
    input:
        study.reads("figure_2"),
    output:
        study.outputs("figure_2", "figures/figure_2.png", "figures/figure_2.pdf"),
    log:
        study.log_of("figure_2"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_2"),
    run:
        runner.run(study.plan.reports["figure_2"])


rule figure_3:
    """CIFAR-10: Theorem 2 and the gap, against the batch size and the learning rate."""
    input:
        study.reads("figure_3"),
    output:
        study.outputs("figure_3", "figures/figure_3.png", "figures/figure_3.pdf"),
    log:
        study.log_of("figure_3"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_3"),
    run:
        runner.run(study.plan.reports["figure_3"])


rule figure_4:
    """CIFAR-10: the bounds against the data, the label noise, width, depth and weight decay."""
    input:
        study.reads("figure_4"),
    output:
        study.outputs("figure_4", "figures/figure_4.png", "figures/figure_4.pdf"),
    log:
        study.log_of("figure_4"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_4"),
    run:
        runner.run(study.plan.reports["figure_4"])


rule figure_c1:
    """CIFAR-10: Proposition 2 and the gap, against the batch size and the learning rate."""
    input:
        study.reads("figure_c1"),
    output:
        study.outputs("figure_c1", "figures/figure_c1.png", "figures/figure_c1.pdf"),
    log:
        study.log_of("figure_c1"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c1"),
    run:
        runner.run(study.plan.reports["figure_c1"])


rule figure_c2:
    """MNIST: Proposition 1 and the gap, against the batch size and the learning rate."""
    input:
        study.reads("figure_c2"),
    output:
        study.outputs("figure_c2", "figures/figure_c2.png", "figures/figure_c2.pdf"),
    log:
        study.log_of("figure_c2"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c2"),
    run:
        runner.run(study.plan.reports["figure_c2"])


rule figure_c3:
    """MNIST: Proposition 2 and the gap, against the batch size and the learning rate."""
    input:
        study.reads("figure_c3"),
    output:
        study.outputs("figure_c3", "figures/figure_c3.png", "figures/figure_c3.pdf"),
    log:
        study.log_of("figure_c3"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c3"),
    run:
        runner.run(study.plan.reports["figure_c3"])


rule figure_c4:
    """MNIST: Theorem 2 and the gap, against the batch size and the learning rate."""
    input:
        study.reads("figure_c4"),
    output:
        study.outputs("figure_c4", "figures/figure_c4.png", "figures/figure_c4.pdf"),
    log:
        study.log_of("figure_c4"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c4"),
    run:
        runner.run(study.plan.reports["figure_c4"])


rule figure_c5:
    """MNIST: the bounds against the label noise, the width and the weight decay."""
    input:
        study.reads("figure_c5"),
    output:
        study.outputs("figure_c5", "figures/figure_c5.png", "figures/figure_c5.pdf"),
    log:
        study.log_of("figure_c5"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c5"),
    run:
        runner.run(study.plan.reports["figure_c5"])


rule figure_c6:
    """Figure 1 again, with the Hessian on held-out data subtracted in the flatness term."""
    input:
        study.reads("figure_c6"),
    output:
        study.outputs("figure_c6", "figures/figure_c6.png", "figures/figure_c6.pdf"),
    log:
        study.log_of("figure_c6"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c6"),
    run:
        runner.run(study.plan.reports["figure_c6"])


rule figure_c7:
    """Figure C.1 again, with the Hessian on held-out data subtracted in the flatness term."""
    input:
        study.reads("figure_c7"),
    output:
        study.outputs("figure_c7", "figures/figure_c7.png", "figures/figure_c7.pdf"),
    log:
        study.log_of("figure_c7"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c7"),
    run:
        runner.run(study.plan.reports["figure_c7"])


rule figure_c8:
    """Figures 4 and C.5 and the weight scaling, with that subtraction in both propositions."""
    input:
        study.reads("figure_c8"),
    output:
        study.outputs("figure_c8", "figures/figure_c8.png", "figures/figure_c8.pdf"),
    log:
        study.log_of("figure_c8"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c8"),
    run:
        runner.run(study.plan.reports["figure_c8"])


rule figure_c9:
    """MNIST: the gap and the bounds as the trained weights are scaled."""
    input:
        study.reads("figure_c9"),
    output:
        study.outputs("figure_c9", "figures/figure_c9.png", "figures/figure_c9.pdf"),
    log:
        study.log_of("figure_c9"),
    priority: QUICK
    localrule: True
    params:
        **study.params("figure_c9"),
    run:
        runner.run(study.plan.reports["figure_c9"])


rule table_1:
    """The best noise variance of each bound, averaged over each sweep, beside the paper's."""
    input:
        study.reads("table_1"),
    output:
        study.outputs("table_1", "table_1.md", "table_1.csv", "table_1.tex"),
    log:
        study.log_of("table_1"),
    priority: QUICK
    localrule: True
    params:
        **study.params("table_1"),
    run:
        runner.run(study.plan.reports["table_1"])
