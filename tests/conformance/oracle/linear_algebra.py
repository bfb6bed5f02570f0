"""The family linalg: its operations, seeded sweeps and refusals."""

import itertools
import math
import random
from typing import Any

import torch
from record import Args
from reference import define
from sweeps import Calls, fine, floats, integers, sometimes
from torch import Tensor

BATCHES: list[list[int]] = [[], [1], [3], [2, 2], [0]]


def first_signs(vectors: Tensor, dim: int) -> Tensor:
    """A vector is unique only up to its sign, so each is turned to start above 0."""
    return vectors.detach().narrow(dim, 0, min(1, vectors.shape[dim])).sign()


def qr(input: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    q, r = torch.linalg.qr(input, mode)
    if mode == "r":
        return q, r.abs()
    return q * first_signs(q, -2), r * first_signs(q, -2).mT


def eigh(input: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(input, **options)
    return values, vectors * first_signs(vectors, -2)


def svd(input: Tensor, **options: Any) -> tuple[Tensor, Tensor, Tensor]:
    u, s, vh = torch.linalg.svd(input, **options)
    return u * first_signs(u, -2), s, vh * first_signs(vh, -1)


def define_by_position(name: str, params: str, function: Any) -> None:
    """PyTorch has many names for the operands that cases call `input` and `other`."""

    def call(**args: Any) -> Any:
        operands = [args.pop(key) for key in ("input", "other") if key in args]
        return function(*operands, **args)

    define("linalg", name, params, call)


define(
    "linalg",
    "einsum",
    "equation operands",
    lambda equation, operands: torch.einsum(equation, operands),
)
define("linalg", "qr", "input mode", qr)
define("linalg", "eigh", "input UPLO", eigh)
define("linalg", "svd", "input full_matrices", svd)
for _name, _params in {
    "bmm": "input other",
    "dot": "input other",
    "trace": "input",
    "cdist": "input other p compute_mode",
}.items():
    define_by_position(_name, _params, getattr(torch, _name))
for _name, _params in {
    "cross": "input other dim",
    "cholesky": "input upper",
    "solve": "input other left",
    "solve_triangular": "input other upper left unitriangular",
    "inv": "input",
    "det": "input",
    "slogdet": "input",
    "eigvalsh": "input UPLO",
    "svdvals": "input",
}.items():
    define_by_position(_name, _params, getattr(torch.linalg, _name))


def orthogonal(*shape: int) -> Tensor:
    q: Tensor = torch.linalg.qr(fine(*shape)).Q
    return q * first_signs(q, -2)


def conditioned(batch: list[int], m: int, n: int, symmetric: bool = False) -> Tensor:
    """Matrices whose singular values lie well apart, between 1 and 2."""
    k = min(m, n)
    if k == 0:
        return fine(*batch, m, n)
    u = orthogonal(*batch, m, k)
    v = u if symmetric else orthogonal(*batch, n, k)
    return (u * torch.linspace(1, 2, k, dtype=torch.float64) @ v.mT).round(decimals=4)


def contractions() -> Calls:
    equations = """
        ij,jk ij,kj->ik ij,ij->ij ij,ij i,j ij->ji ba ij-> ii ii->i iji->j iii->i iij,jkk->ki
        ijij->ji bij,bjk->bki bi,bi->b bhqd,bhkd->bhqk ij,k->i ijk,kjl->li aB,Bc ,i->i ,
        ...ij,...jk ...ij,...jk->ik i...j,j->...i ...->... ...,... ...ii->...i i,i->...
        ij,jk,kl bi,oij,bj->bo i,i,i ij,ik,il->jkl ab,cd,bc,de->ea ij,jk,ki a,b,c->cab
        ab,bc,cd,de,ef,fg,gh,hi,ij,jk->ka ab,a,b,ab,c,ac,bc,a,d,b->db
    """
    for equation, odd in itertools.product(equations.split(), (None, "broadcast", "empty")):
        terms = equation.split("->")[0].split(",")
        sizes = {letter: random.randint(2, 3) for letter in sorted(set(equation))}
        if odd == "empty":
            sizes[random.choice(sorted(sizes))] = 0
        operands = []
        for term in terms:
            own = {
                c: 1 if odd == "broadcast" and random.random() < 0.3 else n
                for c, n in sizes.items()
            }
            letters = term.replace("...", "." * random.randint(0, 2))
            operands.append(floats(*(own[c] for c in letters), low=-1, high=1))
        yield "einsum", {"equation": equation, "operands": operands}
    whole = integers(3, 3, low=-9, high=9)
    yield "einsum", {"equation": " i j , j k -> k i ", "operands": [whole.int(), whole.int()]}
    yield "einsum", {"equation": "ii", "operands": [whole.int()]}
    yield "einsum", {"equation": "ij,j->ij", "operands": [whole, floats(3)]}


def small_products() -> Calls:
    for m, k, n in itertools.product((1, 3, 8), range(1, 6), range(1, 6)):
        if m == 3 or k == n:
            yield "bmm", {"input": floats(17, m, k), "other": floats(17, k, n)}
    for batch, m, k, n in ((0, 2, 2, 2), (2, 0, 2, 2), (2, 2, 0, 2)):
        yield "bmm", {"input": floats(batch, m, k), "other": floats(batch, k, n)}
    for n in (0, 1, 37):
        yield "dot", {"input": floats(n), "other": floats(n)}
    yield "dot", {"input": integers(5, high=9), "other": integers(5, high=9)}
    for shape in ([3, 3], [2, 5], [4, 1], [0, 2]):
        yield "trace", {"input": floats(*shape)}
    yield "trace", {"input": integers(3, 3, high=200).to(torch.uint8)}
    for a, b, dim in (([3], [3], 0), ([3, 3], [3, 3], 0), ([2, 3, 1], [1, 3, 4], -2)):
        yield "cross", {"input": floats(*a), "other": floats(*b), "dim": dim}
    yield "cross", {"input": floats(0, 3), "other": floats(1, 3)}
    yield "cross", {"input": integers(3, 3, high=9), "other": integers(3, 3, high=9)}


def distances() -> Calls:
    shapes = [([3, 4], [5, 4]), ([2, 1, 3, 2], [3, 2, 2]), ([26, 3], [2, 2, 3])]
    shapes += [([0, 2], [3, 2]), ([2, 2], [0, 2]), ([2, 0], [3, 0]), ([0, 2, 2], [3, 2])]
    for p, (a, b) in itertools.product((0.0, 0.5, 1.0, 2.0, 3.0, math.inf), shapes):
        yield "cdist", {"input": floats(*a), "other": floats(*b), "p": p}
    tied = integers(4, 2, high=3).double()
    for p in (0.5, 1.0, 2.0, 3.0, math.inf):
        yield "cdist", {"input": tied, "other": tied, "p": p}
    for mode, (a, b) in itertools.product(("use_mm", "donot_use_mm"), shapes):
        mode += "_for_euclid_dist"
        yield "cdist", {"input": floats(*a), "other": floats(*b), "compute_mode": mode}


def square_matrices() -> Calls:
    for batch, n in itertools.product(BATCHES, (0, 1, 2, 5)):
        for op in ("inv", "det", "slogdet"):
            yield op, {"input": conditioned(batch, n, n)}
        for upper in (False, True):
            unread = fine(*batch, n, n).tril(-1) if upper else fine(*batch, n, n).triu(1)
            a = (conditioned(batch, n, n, symmetric=True) + unread).round(decimals=4)
            yield "cholesky", {"input": a, "upper": upper}
            for op in ("eigh", "eigvalsh"):
                yield op, {"input": a, "UPLO": "U" if upper else "L"}
    singular = torch.tensor([[[1, 2], [2, 4]], [[0, 1], [1, 0]], [[0, 0], [0, 0]]]).double()
    for op in ("det", "slogdet"):
        yield op, {"input": singular, "no_grad": True}


def systems() -> Calls:
    batches = [(batch, batch) for batch in BATCHES]
    batches += [([], [2, 3]), ([3], []), ([2, 1], [3]), ([1, 1], [2])]
    for (of_a, of_b), (n, k), left in itertools.product(
        batches, ((4, 2), (1, 3), (0, 2), (3, 0)), (True, False)
    ):
        b = floats(*of_b, n, k) if left else floats(*of_b, k, n)
        if list(b.shape) != [*of_a, n]:
            yield "solve", {"input": conditioned(of_a, n, n), "other": b, "left": left}
        a = (fine(*of_a, n, n) + 2 * torch.eye(n)).round(decimals=4)
        options: Args = {"upper": random.random() < 0.5, "left": left}
        yield "solve_triangular", {"input": a, "other": b} | options | sometimes(unitriangular=True)
    for of_a, shape in (([], [3]), ([2], [3]), ([2], [2, 3]), ([3], [3, 3])):
        yield "solve", {"input": conditioned(of_a, 3, 3), "other": floats(*shape)}


def rectangular_matrices() -> Calls:
    """Full factors have at most one extra vector, since more would not be unique."""
    for batch, (m, n) in itertools.product(
        BATCHES, ((1, 1), (3, 3), (4, 3), (3, 4), (6, 2), (2, 6), (0, 2), (2, 0))
    ):
        given: Args = {"input": conditioned(batch, m, n)}
        yield "svdvals", given
        yield "svd", given | {"full_matrices": False}
        yield "qr", given | {"mode": "r", "no_grad": True}
        if m > 0:
            yield "qr", given
        if abs(m - n) <= 1:
            yield "svd", given
            yield "qr", given | {"mode": "complete"} | ({"no_grad": True} if m > n else {})


SWEEPS = [contractions, small_products, distances, square_matrices, systems, rectangular_matrices]


def refused() -> Calls:
    def ones(*shape: int) -> Tensor:
        return torch.ones(shape, dtype=torch.float64)

    eye = torch.eye(2, dtype=torch.float64)
    equations = "ij ij,jk,kl ij,j ijk,jk ij,ij ii,jk ij,jk->l ij,jk->ii i1,jk i..,jk ......,jk"
    calls: list[tuple[str, Args]] = [
        ("einsum", {"equation": equation, "operands": [ones(2, 3), ones(3, 2)]})
        for equation in equations.split()
    ]
    for op in ("cholesky", "inv", "det", "slogdet", "eigh", "eigvalsh"):
        calls += [(op, {"input": ones(2, 3)}), (op, {"input": eye.long()})]
    calls += [(op, {"input": ones(3)}) for op in ("qr", "svd", "svdvals", "trace", "det")]
    calls += [(op, {"input": torch.stack([eye, ones(2, 2)])}) for op in ("cholesky", "inv")]
    calls += [(op, {"input": eye * math.nan}) for op in ("cholesky", "svd", "svdvals")]
    calls += [
        ("solve", {"input": ones(2, 2), "other": ones(2)}),
        ("solve", {"input": eye, "other": ones(3, 1)}),
        ("solve", {"input": eye, "other": ones(2), "left": False}),
        ("solve", {"input": eye, "other": eye.long()}),
        ("solve", {"input": eye.expand(2, 2, 2), "other": ones(3, 2, 1)}),
        ("solve_triangular", {"input": eye, "other": ones(2), "upper": True}),
        ("solve_triangular", {"input": eye, "other": ones(2, 3), "upper": True, "left": False}),
        ("bmm", {"input": ones(1, 2, 2), "other": ones(3, 2, 2)}),
        ("bmm", {"input": eye, "other": eye}),
        ("dot", {"input": ones(2), "other": ones(3)}),
        ("dot", {"input": eye, "other": eye}),
        ("cross", {"input": ones(2, 3), "other": ones(3)}),
        ("cross", {"input": ones(3, 2), "other": ones(3, 2)}),
        ("cdist", {"input": ones(2, 3), "other": ones(2, 1)}),
        ("cdist", {"input": eye, "other": eye, "p": -1.0}),
    ]
    yield from calls


REFUSALS = [refused]
