"""peer_step.py on two CPU ranks of one thread each, sharded by FSDP2 over gloo on loopback.

This process is rank 0 and starts the other. It takes peer_step.py's options and answers as that
does, with --batch for each rank.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import peer_step
import torch
from torch import distributed, multiprocessing, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

RANKS = 2


class ShardedTrainer(peer_step.Trainer):
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.on_gpu, self.micro_batches = args, False, 1
        self.model = peer_step.make_model(args)
        mesh = init_device_mesh("cpu", (RANKS,))
        blocks: list[nn.Module] = list(self.model.body)[:-1]
        for block in blocks:
            if args.compile:  # block by block, as in torchtitan: FSDP2's hooks break a graph
                block.compile()
            fully_shard(block, mesh=mesh, reshard_after_forward=args.shard == "full")
        fully_shard(self.model, mesh=mesh)
        if args.compile:
            self.model.compile()  # the embeddings and the loss
        self.optimizer = peer_step.make_optimizer(self.model, args.optimizer)


def serve(rank: int, args: argparse.Namespace, store: Path) -> None:
    """Between turns, rank 1 sleeps in the broadcast."""
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", store.as_uri(), rank=rank, world_size=RANKS)
    if args.compile:
        peer_step.check_compiler_has_vectors()
    trainer = ShardedTrainer(args)
    trainer.warm_up(peer_step.WARM_UP_STEPS)
    answer = "ready"
    while True:
        steps = torch.tensor(0)
        if rank == 0:
            trainer.answer(answer)
            steps += int(sys.stdin.readline() or 0)
        distributed.broadcast(steps, 0)
        if steps == 0:
            break
        answer = json.dumps(trainer.take_turn(int(steps)))
    distributed.destroy_process_group()


def main() -> None:
    parser = peer_step.make_parser()
    parser.add_argument("--shard", choices=("full", "grad-op"), required=True, help="as nibble's")
    args = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        context = multiprocessing.get_context("spawn")
        other = context.Process(target=serve, args=(1, args, store), daemon=True)
        other.start()
        serve(0, args, store)
        other.join()


if __name__ == "__main__":
    main()
