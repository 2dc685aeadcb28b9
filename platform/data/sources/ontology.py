"""The ontology: for each code in use, every node that it brings."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from ...runtime.store import Artifact, Place

_ICD = re.compile(r"((?:.*/)?ICD(?:[-_]?\d[^/]*)?/+(?:(?:9|10|11)[A-Z]*//)?)([A-Z0-9][A-Z0-9.]{2,})")
_ATC = re.compile(r"((?:.*/)?ATC/+)([A-Z]\d\d[A-Z0-9]*)")
_ATC_LEVELS = {7: 5, 5: 4, 4: 3, 3: 1}


def spelt_parent(name: str) -> str | None:
    """The parent that an ICD or ATC code spells out: H61.23, H61.2, H61."""
    if (match := _ICD.fullmatch(name)) and ("." in match[2] or len(match[2]) > 3):
        return match[1] + match[2][:-1].rstrip(".")
    if (match := _ATC.fullmatch(name)) and len(match[2]) in _ATC_LEVELS:
        return match[1] + match[2][: _ATC_LEVELS[len(match[2])]]
    return None


@dataclass(frozen=True)
class Ontology:
    names: pd.Index  # codes and nodes, sorted
    nodes: sparse.csr_array  # (names, names): a name's own node and all its ancestors

    @classmethod
    def build(cls, codes: pd.Index, stated: pd.DataFrame) -> tuple["Ontology", pd.Index]:
        """From `Links.edges`. Also returns the codes that a vocabulary places, rather than their prefix alone."""
        aliases = pd.Index(stated.child[stated.alias])
        edges, covered = [], []
        fresh, seen = codes, codes[:0]
        while len(fresh):  # one generation at a time, so only the ancestors of codes in use are held
            seen = seen.union(fresh)
            own = fresh.difference(aliases).to_series()
            spelt = own.map(spelt_parent)
            inferred = spelt.fillna(own.str.extract(r"^(.+)//", flags=re.S)[0]).dropna()
            given = stated[stated.child.isin(fresh)]
            covered += [spelt.dropna().index, pd.Index(given.child)]
            edges.append(pd.concat([given, pd.DataFrame({"child": inferred.index, "parent": inferred.to_numpy()})]))
            fresh = pd.Index(edges[-1].parent.unique(), dtype="str").difference(seen)

        names = seen.sort_values()
        pairs = pd.concat(edges or [stated[:0]])
        step = incidence(names.get_indexer(pairs.child), names.get_indexer(pairs.parent), (len(names), len(names)))
        closure = step + sparse.eye_array(len(names), dtype=bool, format="csr")
        while (wider := closure + step @ closure).nnz > closure.nnz:
            closure = wider
        closure = closure @ sparse.diags_array(~names.isin(aliases), dtype=bool, format="csr")
        closure.eliminate_zeros()
        return cls(names, closure), codes.intersection(codes[:0].append(covered))

    def write(self, place: Place) -> None:
        write_graph(place, self.names, "nodes", self.nodes)

    @classmethod
    def read(cls, place: Place) -> "Ontology":
        return cls(*read_graph(place, "nodes"))


def code_labels(ontology: Artifact) -> pd.Series:
    """By code, its name for people, where the vocabulary gives one."""
    return ontology.frame("labels").set_index("code").label


def write_graph(place: Place, names: pd.Index, column: str, links: sparse.csr_array) -> None:
    """A row for each name, with the rows that it links to."""
    place.write_table(pa.table({"name": pa.array(names, pa.string()), column: as_lists(links)}))


def read_graph(place: Place, column: str) -> tuple[pd.Index, sparse.csr_array]:
    table = place.read_table()
    return pd.Index(table["name"].to_pandas()), from_lists(table[column], table.num_rows)


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def as_lists(matrix: sparse.csr_array) -> pa.LargeListArray:
    """Each row's columns, in order."""
    matrix = sparse.csc_array(matrix).tocsr()  # two counting sorts are quicker than sorting each row
    return pa.LargeListArray.from_arrays(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


def from_lists(lists: pa.ChunkedArray, width: int) -> sparse.csr_array:
    array = lists.combine_chunks()
    columns = array.values.to_numpy().copy()
    starts = array.offsets.to_numpy().astype(np.int32 if len(columns) < 2**31 else np.int64)
    return sparse.csr_array((np.ones(len(columns), bool), columns, starts), shape=(len(array), width))
