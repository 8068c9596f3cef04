"""Fits y = 3x on every rank's own data, and carries on from state.pt if that is there."""

import os
import subprocess

import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("gloo")
    model = torch.nn.Linear(1, 1, bias=False)
    first = 0
    if os.path.exists("state.pt"):
        first, weights = torch.load("state.pt")
        model.load_state_dict(weights)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.SGD(parallel.parameters(), lr=0.1)
    for epoch in range(first, 4):
        for x in torch.randn(25, 64, 1):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(parallel(x), 3 * x).backward()
            optimiser.step()
        if dist.get_rank() == 0:
            torch.save((epoch + 1, model.state_dict()), "state.pt")
            subprocess.run(["decent-ckpt", "commit"], check=True)
        dist.barrier()
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks found the slope {model.weight.item():.2f}")


main()
