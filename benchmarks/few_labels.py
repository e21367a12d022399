"""Learning from three labelled scans and many without truth, and going on from an earlier model."""

import time

import medmrf
from benchmarks.measuring import print_table, run_parts, timed

LABELLED = 3


def cases_of(options, name, split):
    return medmrf.load_for_training(medmrf.read_case_table(options.data / name / f"{split}.csv"))


def measured(training, tests, measure):
    """Return the model, and its row: the mean score on the test cases, and the training's CPU seconds."""
    model, seconds = timed(training, clock=time.process_time)
    scores = medmrf.evaluate([model.segment(case.image) for case in tests], tests)
    return model, [100 * scores.mean(measure), seconds]


def few(options, name, measure):
    cases, tests = cases_of(options, name, "train"), cases_of(options, name, "test")
    labelled, others = cases[:LABELLED], [case.image for case in cases[LABELLED:]]
    model, helped = measured(lambda: medmrf.train_with_unlabelled(labelled, others), tests, measure)
    print(model.plan["unlabelled scans"], helped, flush=True)
    _, alone = measured(lambda: medmrf.train(labelled), tests, measure)
    rows = [["the first three alone", *alone], [f"with {len(others)} unlabelled", *helped]]
    print_table([name, f"{measure} %", "CPU s"], rows)


def chest(options):
    few(options, "chest-scr", "jaccard")


def hippocampus(options):
    few(options, "hippocampus", "dice")


def continued(options):
    """Add a tenth more hippocampi: by training anew, and from the model of the earlier ones."""
    cases, tests = (cases_of(options, "hippocampus", split) for split in ("train", "test"))
    earlier, before = measured(lambda: medmrf.train(cases[: round(len(cases) / 1.1)]), tests, "dice")
    going_on = medmrf.TrainingOptions(start_from=earlier)
    rows = [
        ["the earlier model", *before],
        ["--from it", *measured(lambda: medmrf.train(cases, going_on), tests, "dice")[1]],
    ]
    print(rows, flush=True)
    rows.append(["anew", *measured(lambda: medmrf.train(cases), tests, "dice")[1]])
    print_table(["", "Dice %", "CPU s"], rows)


if __name__ == "__main__":
    run_parts(__doc__, [chest, hippocampus, continued])
