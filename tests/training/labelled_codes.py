"""Feature codes with labels that take several splits to learn, for comparing kernels with their libraries."""

import numpy as np

from zeek_bridge.features.table import FEATURES
from zeek_bridge.training.papers.half_space import SPANS


def labelled_codes(count, seed=0, first_is_attack=True):
    random = np.random.default_rng(seed)
    codes = (random.beta(2, 3, (count, len(FEATURES))) * SPANS).astype(np.uint16)
    codes[:, 20] = 0  # Never varies.
    attack = ((codes[:, 1] > 1000) & (codes[:, 9] < 900)) | (codes[:, 50] > 1700)
    attack ^= random.random(count) < 0.03
    attack[0] = first_is_attack
    codes[attack, 21] = 128  # Varies in one class only.
    codes[~attack, 21] = 128 * (random.random(np.sum(~attack)) < 0.9)
    return codes, attack


def no_behaviours(codes):
    return np.zeros(len(codes), np.uint64)
