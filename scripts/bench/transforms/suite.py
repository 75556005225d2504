"""Per-sample gradients and a Jacobian, beside torch.func and jitted JAX. Every side gives the whole result."""

from __future__ import annotations

from harness import Race, Workload


def enter(race: Race) -> None:
    race.ours += [race.lua(f"mxlua {how}", "transforms/ours.lua", how) for how in ("eager", "compiled")]
    race.peers.append(race.python("torch.func", "transforms/with_torch.py", "eager"))
    if not race.quick:
        race.peers.append(race.python("torch.func+compile", "transforms/with_torch.py", "compile"))
    race.peers.append(race.python("JAX jit", "transforms/with_jax.py"))


WORKLOADS = {
    "per-sample": Workload("Per-sample gradients of the small CNN, batch 128", enter),
    "jacobian": Workload("The 256 x 256 Jacobian of an MLP 256-256-128-256", enter),
}
