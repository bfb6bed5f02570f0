"""PyTorch's side of bench/sweep: python -m torch_table FILE.

It answers as tests/ops/table/sweep.cpp does, but `draw` takes a row's text, and reads the file.
"""

import sys

import numpy as np
import torch

from torch_table.peer import Peer

for line in sys.stdin:
    command, _, argument = line.strip().partition(" ")
    try:
        if command == "draw":
            with np.load(sys.argv[1]) as file:
                peer = Peer(argument, {key: torch.tensor(file[key]) for key in file})
            answer = "ok"
        else:
            answer = str(getattr(peer, command)(float(argument)))
    except Exception as error:  # whatever stops a row is that row's result
        answer = f"error: {type(error).__name__}: {error}"
    print(answer.splitlines()[0], flush=True)
