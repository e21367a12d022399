"""Training each network of a plan in turn, from a checkpoint's state if there is one."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.checkpoints import TrainingState
from medmrf.segmentation.appearance.learning import Learnt, TrainingTask
from medmrf.segmentation.appearance.network.appearance import NetworkAppearance
from medmrf.segmentation.appearance.network.training.estimates import training_bytes, training_seconds
from medmrf.segmentation.appearance.network.training.plan import TrainingPlan, plan_training
from medmrf.segmentation.appearance.network.training.trainer import Arrays, DivergenceError, Trainer
from medmrf.segmentation.appearance.network.training.transfer import transferred_weights
from medmrf.segmentation.appearance.network.unet import aligned_copy, initial_weights
from medmrf.segmentation.appearance.plan import SamplingPlan
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.segmentation.options import TrainingOptions


def describe(sampling: SamplingPlan, options: TrainingOptions) -> tuple[dict[str, str], dict[str, str]]:
    plans = plan_training(sampling, options)
    names = ["network"] if len(sampling.configurations) == 1 else ["coarse network", "fine network"]
    names += ["second network, averaged with the first"] * plans[-1].is_twin
    minutes, memory = training_seconds(plans) / 60, (training_bytes(plans) + sampling.memory_bytes) / 1e9
    costs = {"time": f"about {math.ceil(minutes)} min of learning", "memory": f"about {memory:.1f} GB"}
    if sampling.is_streamed:
        costs["disk"] = (
            f"about {sampling.sample_bytes / 1e9:.0f} GB of prepared cases, in {tempfile.gettempdir()}"
        )
    return {name: plan.describe() for name, plan in zip(names, plans, strict=True)}, costs


def learn(task: TrainingTask, plans: Sequence[TrainingPlan] = ()) -> tuple[Learnt, Learnt]:
    plans = plans or plan_training(task.plan, task.options)
    fingerprint = _fingerprint(task.samples, plans)
    state = (task.checkpoint and task.checkpoint.load()) or TrainingState(fingerprint)
    if state.fingerprint != fingerprint:
        raise InputError(
            f"{task.checkpoint}: this saved state is from other cases or options; delete it to start anew"
        )
    # The threads here already fill the cores, and BLAS on several would sum in another order.
    with threadpool_limits(1):
        while len(state.learnt) < len(plans):
            state = _trained(task, plans, state)
    validation, final = (Learnt(_appearance(plans, weights)) for weights in zip(*state.learnt, strict=True))
    return validation, final


def _trained(task: TrainingTask, plans: Sequence[TrainingPlan], state: TrainingState) -> TrainingState:
    """Train the next network to its end."""
    number = len(state.learnt)
    plan, samples = plans[number], task.samples[0 if plans[number].is_twin else number]
    weights = state.weights or _first_weights(task, plans, state)
    plan.architecture.check(weights, plan.prediction.input_count)
    trainer = Trainer(plan, weights, state.momentum, state.power)
    state = replace(state, weights=trainer.weights, momentum=trainer.momentum, power=trainer.power)
    seen = [sample for sample in samples if not sample.is_held_out]
    validation_step = int(plan.validation_share(1 - len(seen) / len(samples)) * plan.steps)
    before, total = sum(one.steps for one in plans[:number]), sum(one.steps for one in plans)
    reported = state.step

    def report(steps_done: int) -> None:
        nonlocal reported
        for done in range(reported + 1, steps_done + 1):
            task.progress("Learning appearance", before + done, total)
        reported = steps_done

    # The weights stand still only between two spans of steps.
    stops = {*range(0, plan.steps, plan.steps_between_saves), validation_step, plan.steps}
    for first, last in pairwise([state.step, *sorted(stop for stop in stops if stop > state.step)]):
        if first == validation_step:
            state = replace(state, validation_weights=aligned_copy(state.weights))
        try:
            trainer.take_steps(range(first, last), seen if first < validation_step else samples, report)
        except DivergenceError as error:
            step = before + error.args[0] + 1
            raise InputError(f"the weights stopped being finite at step {step}; try another seed") from None
        state = replace(state, step=last)
        if last == plan.steps:
            learnt = (state.validation_weights or state.weights, state.weights)
            state = TrainingState(state.fingerprint, learnt=(*state.learnt, learnt))
        if task.checkpoint is not None and state.step % plan.steps_between_saves == 0:
            task.checkpoint.save(state)
        report(last)
    return state


def _first_weights(task: TrainingTask, plans: Sequence[TrainingPlan], state: TrainingState) -> Arrays:
    """Start from the earlier model if there is one, and else a fine network from the coarse one."""
    plan, regions, model = plans[len(state.learnt)], task.plan.regions, task.options.start_from
    if model is not None:
        earlier = model.appearance
        assert isinstance(earlier, NetworkAppearance)
        earlier, known = earlier.network_for(plan.configuration.is_fine), model.regions
    elif state.learnt and not plan.is_twin:
        earlier, known = _appearance(plans[:1], state.learnt[0]), regions  # which has seen no held-out case
    else:
        return initial_weights(plan.architecture, np.random.default_rng(plan.seed))
    return transferred_weights(plan.architecture, regions, plan.seed, earlier, known)


def _appearance(plans: Sequence[TrainingPlan], weights: Sequence[Arrays]) -> NetworkAppearance:
    first, *others = (
        NetworkAppearance(plan.architecture, plan.configuration.spacing, own, plan.prediction)
        for plan, own in zip(plans, weights, strict=False)
    )
    twin = others.pop().weights if plans[-1].is_twin else {}
    return replace(first, fine=others[0] if others else None, twin_weights=twin)


def _fingerprint(samples: Sequence[Sequence[TrainingSample]], plans: Sequence[TrainingPlan]) -> str:
    digest = hashlib.sha256()
    for own, plan in zip(samples, plans, strict=False):
        digest.update(
            repr((plan.architecture, plan.patch_shape, plan.steps, plan.seed, plan.optimiser)).encode()
        )
        for sample in own:
            digest.update(repr((sample.checksum, sample.is_held_out)).encode())
            digest.update(sample.is_labelled.tobytes() + sample.landmarks.tobytes())
    return digest.hexdigest()
