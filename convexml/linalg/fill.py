"""What a sparse factorisation will cost, without running it."""

import numpy as np
import scipy.sparse as sp


def elimination_cost(graph: sp.csr_array, limit: float) -> float:
    """A bound on the operations of a minimum-degree elimination, or infinity past `limit`.

    The graph is symmetric, with a loop at each node. Each round takes out nodes of low degree,
    no two of them neighbours, and joins the neighbours of each. A well-filled rest counts as dense.
    """
    graph, cost = graph.astype(bool), 0.0
    while (count := graph.shape[0]) ** 3 / 3 > max(cost, limit / 100) and graph.nnz < count**2 / 4:
        degrees = np.diff(graph.indptr)
        # Multiples of the golden ratio break ties evenly along any chain.
        keys = degrees + np.arange(count) * (5**0.5 - 1) / 2 % 1
        lowest = np.minimum.reduceat(keys[graph.indices], graph.indptr[:-1]) == keys
        taken = lowest & (degrees <= 2 * degrees.min() + 4)
        if (cost := cost + np.sum(degrees[taken] ** 2.0)) > limit:
            return np.inf
        links, rest = graph[taken][:, ~taken], graph[~taken][:, ~taken]
        graph = rest + sp.csr_array(links.T @ links)
    return cost + count**3 / 3
