"""Clustering tasks: k-means on the embedding, compared with known groups. No label guides it."""

import numpy as np

from urbanbench.data.city import Array
from urbanbench.evaluation.ridge import standardise

RESTARTS = 10


def cluster_metrics(embedding: Array, labels: Array, clusters: int, seed: int, *, raw: bool) -> dict[str, float]:
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
    from threadpoolctl import threadpool_limits

    features = np.asarray(embedding, np.float64)
    # With several threads, k-means adds up in an order that varies.
    with threadpool_limits(1):
        found = KMeans(clusters, n_init=RESTARTS, random_state=seed).fit_predict(
            features if raw else standardise(features)[0]
        )
    labelled = ~np.isnan(labels)
    pair = np.unique(labels[labelled], return_inverse=True)[1], found[labelled]
    return {"nmi": float(normalized_mutual_info_score(*pair)), "ari": float(adjusted_rand_score(*pair))}
