"""The `genbounds` command."""

import argparse
import gc
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from genbounds.core.errors import InputError, Say
from genbounds.core.system import refuse_windows

PACKAGE = Path(__file__).parent
COLUMN_OPTIONS = {
    "labels": ("--label", "the column of true classes or numbers"),
    "predictions": ("--prediction", "the column of the model's predictions"),
    "by": ("--by", "a column of subgroups, such as sex; each gets a guarantee of its own"),
    "groups": ("--groups", "a column, such as a patient's id, that says which rows count as one"),
}
"""The options that name the columns of a table of predictions."""
RUN_HELP = """\
usage: genbounds run [TARGET ...] [OPTION ...]

Runs the study that config.yaml in this folder describes. Results that are in the
cache are reused, so the same command also continues an interrupted run.

targets (by default, the study's default_targets):
  report                 one HTML file with all the results
  figures, tables        a figure for each sweep; the numbers as CSV files
  figure_1, table_1 ...  one of the figures of Peng et al. 2025, or its table
  claims                 a verdict on each claim of that paper
  contrasts              the comparisons under the study's key contrasts
  curvature, alignment   the Hessian's spectrum; whether models differ in flat directions
  certificates, cmi, sgld, measures
                         the other families of bounds, if the study has them
  compare                all the families side by side

options, which go after the targets:
  --config KEY=X ...     change settings, as in --config preset=demo seed=1
  --configfile FILE ...  read settings from these files too
  --cores N              use N cores; by default, all
  --dry-run              say what would run, why, and how long it should take
  --keep-going           if a job fails, still run the others
  --profile slurm        submit the jobs to a Slurm cluster
  --verbose              show Snakemake's output in place of the progress bar

Snakemake schedules the jobs, and most of its other options work too."""


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        if arguments[:1] in (["run"], ["status"], ["clean"]):
            refuse_windows()
        if arguments[:1] == ["run"]:
            return run(arguments[1:])
        options = vars(_parser().parse_args(arguments))
        options.pop("function")(**options)
    except (InputError, OSError) as error:
        sys.exit(f"genbounds: {error}")
    except KeyboardInterrupt:
        sys.exit("genbounds: stopped. The same command goes on from here")


def run(arguments: list[str]) -> None:
    """Runs Snakemake, on the workflow of the wheel or of the clone."""
    if {"-h", "--help"} & {*arguments}:
        print(RUN_HELP)
        return
    workflow = PACKAGE / "_workflow" if (PACKAGE / "_workflow").is_dir() else PACKAGE.parents[1]
    arguments = [
        part for a in arguments for part in (a.split("=") if a == "--profile=slurm" else [a])
    ]
    for index, previous in enumerate(arguments[:-1], 1):
        if (previous, arguments[index]) == ("--profile", "slurm") and not Path("slurm").exists():
            arguments[index] = str(workflow / "slurm")
    if is_verbose := "--verbose" in arguments:
        arguments.remove("--verbose")  # a second one is Snakemake's, for its debugging output
    sys.path.insert(0, str(Path.cwd()))
    gc.disable()  # until the study is planned, since imports make no garbage
    try:
        from genbounds.engine.adapter.command_line import run_snakemake

        arguments.insert(0, f"--snakefile={workflow / 'Snakefile'}")
        succeeded = run_snakemake(arguments, is_verbose)
    finally:
        gc.enable()
    sys.exit(0 if succeeded else 1)


def status(config_files: list[Path], overrides: list[str]) -> None:
    from genbounds import families
    from genbounds.engine.console.status import status_lines

    for line in status_lines(config_files, overrides, families.built_in()):
        print(line)


def init(folder: Path) -> None:
    path = folder / "config.yaml"
    if path.exists():
        raise InputError(f"{path} exists already, and is left as it is")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes((PACKAGE / "engine" / "config" / "template.yaml").read_bytes())
    print(f"Wrote {path}. Edit it, then in that folder: genbounds run")


def plot(table: Path, output: Path | None) -> None:
    from genbounds.families.sgd.figures.redrawing import redraw

    _draw_and_list(redraw(table, output or table.parent))


def merge(folders: list[Path], output: Path, prefer: Path | None) -> None:
    from genbounds.families.sgd.figures.redrawing import write_results
    from genbounds.families.sgd.summaries import merging

    results, warnings = merging.merge(folders, prefer)
    _draw_and_list(write_results(results, output))
    for warning in warnings:
        print(f"genbounds: {warning}", file=sys.stderr)


def _draw_and_list(files: Iterable[Path]) -> None:
    """Prints each path as its file is drawn, in the style of the current folder's study."""
    from genbounds.engine.config.study_files import configured_appearance
    from genbounds.report.appearance import using

    with using(configured_appearance()):
        for path in files:
            print(path)


def clean(results_dir: Path | None, delete: bool, everything: bool) -> None:
    from genbounds.engine.cache import study_folder
    from genbounds.engine.config.study_files import configured_runtime

    superseded, uncertain = study_folder.unused(results_dir or configured_runtime().results_dir)
    items = superseded + uncertain if everything else superseded
    sizes = [(item, item.size() / 1e6) for item in items]
    for item, megabytes in sizes:
        print(f"{megabytes:10.1f} MB  {item.path}")
        if delete:
            item.delete()
    total = f"{len(sizes)} superseded items, {sum(size for _, size in sizes):.1f} MB."
    hint = " To delete them, add --delete." if sizes else ""
    print(f"Deleted {total}" if delete else total + hint)
    if uncertain and not everything:
        print(
            f"Kept: {len(uncertain)} more, {sum(item.size() for item in uncertain) / 1e6:.1f} MB, "
            "from runs with another --config, or of unknown studies. --all includes them."
        )


def certify(
    table: Path, output: Path | None, delta: str, tried: str, exact_words: bool, **options: Any
) -> None:
    from genbounds.families.certificates.certificate import Confidence
    from genbounds.families.certificates.measure import Measure
    from genbounds.families.certificates.predictions import certify_table

    names = {role: options.pop(role) for role in COLUMN_OPTIONS}
    measure, confidence = Measure.of(**options), Confidence.of(delta, tried)
    if output and output.exists() and output.suffix != ".cert":
        raise InputError(f"--output: {output} exists and is no .cert file, so it is left as it is")
    found = certify_table(table, names, measure, confidence, exact_words, _stderr_printer(table))
    if output:
        found.save(output)
    print(found)
    if output:
        print(f"Saved as {output}. Anyone who has the table can check it with genbounds verify.")


def verify(paths: list[Path], **options: Any) -> None:
    names = {role: options.pop(role) for role in COLUMN_OPTIONS}
    refusals = []
    for path in paths:
        try:
            print(path, _verify_file(path, names, options), sep="\n", end="\n\n", flush=True)
        except InputError as error:
            refusals.append(f"genbounds: {path}: {str(error).removeprefix(f'{path} ')}")
    if refusals:
        sys.exit("\n".join(refusals))


def _verify_file(path: Path, names: dict[str, str | None], options: dict[str, Any]) -> object:
    from genbounds.families.certificates import certificate_file
    from genbounds.families.certificates.predictions import verify_table

    saved = certificate_file.read(path)
    if saved.claim.evidence.method != "predictions":
        from genbounds.families.certificates.study_files import verify_study

        return verify_study(saved, **options)
    if not options["data"]:
        raise InputError("it is about a table of predictions; give that table with --data")
    return verify_table(saved, Path(options["data"]), names, _stderr_printer(options["data"]))


def _stderr_printer(table: object) -> Say:
    return lambda remark: print(f"genbounds: {table}: {remark}", file=sys.stderr)


def doctor(device: str, no_speeds: bool, full: bool, **full_options: Any) -> None:
    from genbounds.doctor import report

    given = {name: value for name, value in full_options.items() if value is not None}
    if given and not full:
        raise InputError("--images, --minutes, --output and --cell go with --full")
    chosen = report.prepare_device(device)
    if full:
        from genbounds.doctor.report import examine_fully

        status = examine_fully(chosen, **given)
    else:
        status = 0 if report.examine(chosen, not no_speeds) else 1
    if status:
        sys.exit(status)


class StoreOnce(argparse.Action):
    """Refuses an option that is given twice, where argparse would keep the last value."""

    def __call__(self, parser: Any, options: Any, value: Any, option: str | None = None) -> None:
        if getattr(options, self.dest) is not None:
            parser.error(f"{option} is given twice; it names one column")
        setattr(options, self.dest, value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="genbounds",
        description="Computes generalization bounds, and measures the gap beside them.",
        epilog="To try it: genbounds run report --config preset=demo",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run the study in this folder: train, estimate and draw")

    command = commands.add_parser(
        "status", help="show how far a study has got, and why any jobs failed"
    )
    command.description = (
        "Counts the cells (choices of settings) that are done, waiting or failed. Without options, "
        "it reports on the study that last ran in this folder."
    )
    command.add_argument(
        "--configfile",
        dest="config_files",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="the study's files",
    )
    command.add_argument(
        "-C",
        "--config",
        dest="overrides",
        nargs="+",
        default=[],
        metavar="KEY=X",
        help="changes to its settings",
    )
    command.set_defaults(function=status)

    command = commands.add_parser("init", help="write a study file to edit")
    command.add_argument("folder", type=Path, metavar="DIR", help="where to write config.yaml")
    command.set_defaults(function=init)

    command = commands.add_parser("plot", help="draw the figures and Table 1 from a bounds.csv")
    command.add_argument(
        "table", type=Path, metavar="bounds.csv", help="a study's table of results"
    )
    command.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="default: beside the table"
    )
    command.set_defaults(function=plot)

    command = commands.add_parser(
        "merge", help="combine runs from several machines into tables and figures"
    )
    command.add_argument(
        "folders", type=Path, nargs="+", metavar="DIR", help="a run's folder, such as results/demo"
    )
    command.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="where to write them"
    )
    command.add_argument(
        "--prefer",
        type=Path,
        metavar="DIR",
        help="the run that counts, if two disagree about a cell",
    )
    command.set_defaults(function=merge)

    command = commands.add_parser(
        "clean", help="list the cached results that no study uses any more"
    )
    command.add_argument("results_dir", type=Path, nargs="?", help="default: as in config.yaml")
    command.add_argument("--delete", action="store_true", help="delete them too")
    command.add_argument(
        "--all",
        dest="everything",
        action="store_true",
        help="also include the results of runs with another --config, and of unknown studies",
    )
    command.set_defaults(function=clean)

    command = commands.add_parser("certify", help="certify a model from a table of its predictions")
    command.description = (
        "Gives a guarantee on a model's error, from its predictions for examples that had no part "
        "in training or choosing it."
    )
    command.add_argument("table", type=Path, metavar="TABLE", help="a CSV, Excel or Parquet file")
    for role, (option, text) in COLUMN_OPTIONS.items():
        is_needed = role in ("labels", "predictions")
        command.add_argument(
            option, dest=role, metavar="COLUMN", required=is_needed, help=text, action=StoreOnce
        )
    command.add_argument(
        "--criterion",
        default="error",
        help="error (the default), false_negative_rate, false_positive_rate or "
        "false_discovery_rate; or, with --loss-range, squared or absolute",
    )
    command.add_argument("--positive", metavar="CLASS", help="the positive class of a rate")
    command.add_argument(
        "--loss-range", nargs=2, metavar=("LOW", "HIGH"), help="each loss is capped to this range"
    )
    command.add_argument(
        "--delta", default="0.05", help="the chance that the guarantee is false; default: 0.05"
    )
    command.add_argument(
        "--tried", default="1", metavar="N", help="how many models you tried on these examples"
    )
    command.add_argument(
        "--exact-words",
        action="store_true",
        help="tell classes apart by their letter case, and take NA for a class",
    )
    command.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="save it as a .cert file"
    )
    command.set_defaults(function=certify)

    command = commands.add_parser(
        "verify", help="check a saved certificate, by computing it again from the data"
    )
    command.add_argument("paths", type=Path, nargs="+", metavar="FILE", help="a .cert file")
    command.add_argument(
        "--data",
        metavar="PATH",
        help="the table of predictions; or a study's data, if it is not where the author had it",
    )
    for role, (option, _) in COLUMN_OPTIONS.items():
        text = f"if your table has another name than the file for its {option[2:]} column"
        command.add_argument(option, dest=role, metavar="COLUMN", help=text)
    command.add_argument(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="where built-in data sets are kept; default: as in config.yaml, or else data",
    )
    command.add_argument(
        "--results-dir",
        type=Path,
        metavar="DIR",
        help="a cache of your own, from which to reuse a backbone's features; default: none",
    )
    command.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    command.add_argument(
        "--run-code",
        dest="may_run_code",
        action="store_true",
        help="allow the author's Python files, which the certificate names, to run",
    )
    command.set_defaults(function=verify)

    command = commands.add_parser("doctor", help="check that a device gives the right numbers")
    command.add_argument(
        "--device", default="auto", help="auto (the default), cpu, cuda, cuda:N or mps"
    )
    command.add_argument(
        "--no-speeds", action="store_true", help="do not estimate the presets' running times"
    )
    command.add_argument(
        "--full",
        action="store_true",
        help="also compare every stage with the CPU, run benchmarks, and train and estimate the "
        "paper's base CIFAR-10 cell",
    )
    group = command.add_argument_group("with --full")
    group.add_argument(
        "--images",
        type=Path,
        metavar="PATH",
        help="an .npz file of CIFAR-10 images, or the folder that has the official ones; "
        "default: download them into data/",
    )
    group.add_argument("--minutes", type=float, help="the time limit; default: 10")
    group.add_argument(
        "-o", "--output", dest="folder", type=Path, metavar="DIR", help="default: doctor"
    )
    group.add_argument(
        "--cell",
        dest="changes",
        nargs="+",
        metavar="SETTING=X",
        help="changes to the cell, such as width=0.25 epochs=20",
    )
    command.set_defaults(function=doctor)
    return parser
