"""FBGEMM's batched embedding bags, whose backward pass includes the optimizer's step."""

from dataclasses import dataclass

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as batched
from fbgemm_gpu.split_embedding_configs import EmbOptimType

from peers import Step
from peers.data import rotating, skewed_ids, uniform

BAGS = 2048
WIDTH = 64


@dataclass
class Tables:
    count: int
    rows: int
    bag_length: int
    optimizer: EmbOptimType


WORKLOADS = {
    "bag-sum-sgd": Tables(1, 1_000_000, 32, EmbOptimType.EXACT_SGD),
    "tables-26-rowwise": Tables(26, 100_000, 4, EmbOptimType.EXACT_ROWWISE_ADAGRAD),
}


def prepare(name: str) -> Step:
    tables = WORKLOADS[name]
    table = (tables.rows, WIDTH, batched.EmbeddingLocation.HOST, batched.ComputeDevice.CPU)
    module = batched.SplitTableBatchedEmbeddingBagsCodegen(
        [table] * tables.count, optimizer=tables.optimizer, learning_rate=0.01
    )
    bags = tables.count * BAGS
    ids = rotating(lambda: skewed_ids(bags * tables.bag_length, tables.rows))
    offsets = torch.arange(bags + 1) * tables.bag_length
    gradient = uniform(BAGS, tables.count * WIDTH)
    return lambda: module(next(ids), offsets).backward(gradient)
