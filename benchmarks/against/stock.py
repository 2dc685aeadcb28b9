"""Pretraining as one would write it with torch's stock parts. The batches and first weights are ehrshift's own."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.data import DataLoader, Dataset

from ehrshift.train.batches import Hierarchy, Noise, Sequences, build, plan, spans
from ehrshift.train.loop import INFERENCE_DAYS
from ehrshift.train.objectives.learner import Learner
from ehrshift.train.schedule import Network, Schedule

LOADERS = 8  # processes that build batches for a GPU, so that it never waits for them


class Batches(Dataset[dict[str, Tensor]]):
    def __init__(self, sequences: Sequences, hierarchy: Hierarchy) -> None:
        self.sequences, self.hierarchy = sequences, hierarchy

    def __getitem__(self, order: tuple[np.ndarray, Noise | None]) -> dict[str, Tensor]:
        batch = build(self.sequences, order[0], self.hierarchy, order[1])
        lengths, terms = batch.lengths, batch.terms
        arrays = {
            "lengths": lengths,
            "slots": spans(np.arange(len(lengths)) * lengths[0], lengths),
            "nodes": batch.bags.values,
            "starts": batch.bags.starts[:-1].astype(np.int32),
            "time": batch.time,
            "days": terms.days,
            "counts": np.diff(terms.nodes.starts),
            "asked": terms.nodes.values,
            "present": terms.present,
        }
        return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}


def gru(core: nn.Module, days: Tensor, lengths: Tensor, age: Tensor) -> Tensor:
    states, _ = core.gru(pack_padded_sequence(days, lengths, batch_first=True))
    return pad_packed_sequence(states, batch_first=True)[0]


def transformer(core: nn.Module, days: Tensor, lengths: Tensor, age: Tensor) -> Tensor:
    position = torch.arange(days.shape[1], device=days.device)[:, None].expand_as(age)
    exponents = torch.arange(core.waves, device=days.device) / core.waves
    angles = torch.cat([position / 10_000**exponents, age / (30 * 1000**exponents)], dim=2)
    x = core.enter(torch.cat([days, angles.sin(), angles.cos()], dim=2))
    for block in core.blocks:
        query, key, value = block.mix(x).unflatten(2, block.shape).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + block.merge(attended.transpose(1, 2).flatten(2))
        x = x + block.feed_forward(x)
    return core.norm(x)


def loss(model: Learner, network: Network, batch: dict[str, Tensor]) -> Tensor:
    encoder, lengths = model.encoder, batch["lengths"]
    on = {name: tensor.to(model.bias.device, non_blocking=True) for name, tensor in batch.items()}
    codes = functional.embedding_bag(on["nodes"], encoder.embedding, on["starts"], mode="mean") * encoder.gain
    days = torch.cat([encoder.dropout(codes), (on["time"] - encoder.time_mean) / encoder.time_scale, on["time"]], dim=1)
    padded = days.new_zeros(len(lengths) * int(lengths[0]), days.shape[1]).index_copy(0, on["slots"], days)
    padded = padded.unflatten(0, (len(lengths), -1))
    core = gru if network.architecture == "gru" else transformer
    states = core(encoder.core, padded[..., :-5], lengths, padded[..., -5:-4])
    states = states.reshape(-1, network.width).index_select(0, on["slots"][on["days"]])
    outputs = encoder.output(encoder.core.dropout(states) if core is gru else states)
    logits = functional.linear(outputs, encoder.embedding, model.bias)
    rows = torch.repeat_interleave(on["counts"], output_size=len(on["asked"]))
    chosen = logits.flatten().gather(0, rows * logits.shape[1] + on["asked"])
    return functional.binary_cross_entropy_with_logits(chosen, on["present"].float())


class Trainer:
    """Keeps its loaders' processes from one epoch and trial to the next."""

    def __init__(self, train: Sequences, validation: Sequences, hierarchy: Hierarchy, device: str) -> None:
        self.train, self.device = train, device
        gpu = {"num_workers": LOADERS, "pin_memory": True, "persistent_workers": True} if device == "cuda" else {}
        self.loaders = [DataLoader(Batches(part, hierarchy), None, sampler=[], **gpu) for part in (train, validation)]
        self.loaders[1].sampler.extend((chosen, None) for chosen in plan(validation, INFERENCE_DAYS))
        list(self.loaders[0])  # starts its processes

    @torch.no_grad()
    def validate(self, model: Learner, network: Network) -> float:
        found = [(loss(model.eval(), network, batch), len(batch["asked"])) for batch in self.loaders[1]]
        return float(sum(mean * terms for mean, terms in found)) / sum(terms for _, terms in found)

    def fit(self, model: Learner, network: Network, schedule: Schedule, tuned: bool) -> float:
        """The best validation loss of a model whose biases and scaling are set. `tuned`: bfloat16 and fused AdamW."""
        parameters, training = list(model.to(self.device).parameters()), self.loaders[0]
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": network.decay},
            {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        optimiser, losses = torch.optim.AdamW(groups, fused=tuned or None), []
        precision = torch.autocast(self.device, torch.bfloat16, enabled=tuned)
        for epoch in range(schedule.epochs):
            noise = Noise(0, epoch, network.code_dropout, schedule.day_dropout)
            training.sampler[:] = [(chosen, noise) for chosen in plan(self.train, schedule.batch_days, noise)]
            model.train()
            for step, batch in enumerate(training):
                for group in optimiser.param_groups:
                    group["lr"] = network.rate * schedule.rate_share(epoch + (step + 0.5) / len(training))
                optimiser.zero_grad()
                with precision:
                    mean = loss(model, network, batch)
                mean.backward()
                optimiser.step()
            with precision:
                losses.append(self.validate(model, network))
        return min(losses)
