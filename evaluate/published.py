"""Figures that others have published. They come from far more data and another protocol, so they are only for scale."""

CAVEAT = "published figures use hours of data per game and no sticky actions, so they are not directly comparable"
PAPER, ATARI_HEAD = "Zhang et al. 2017", "Atari-HEAD (arXiv 1903.06754)"

#: Zhang et al. 2017, table 1: AUC and KL for each set of channels.
ABLATIONS = ("Itti-Koch", "I", "M", "I+M", "I+S", "I+M+S")
PAPER_GAZE = {
    "breakout": ((0.494, 4.375), (0.970, 1.304), (0.968, 1.357), (0.970, 1.294), (0.969, 1.301), (0.969, 1.299)),
    "freeway": ((0.560, 4.289), (0.973, 1.261), (0.972, 1.287), (0.972, 1.257), (0.973, 1.260), (0.973, 1.260)),
    "enduro": ((0.447, 4.517), (0.988, 0.834), (0.987, 0.844), (0.988, 0.832), (0.988, 0.834), (0.988, 0.835)),
    "riverraid": ((0.494, 4.235), (0.962, 1.609), (0.951, 1.829), (0.962, 1.593), (0.961, 1.613), (0.962, 1.592)),
    "seaquest": ((0.352, 4.744), (0.963, 1.464), (0.959, 1.540), (0.964, 1.438), (0.963, 1.470), (0.964, 1.437)),
    "ms_pacman": ((0.426, 4.680), (0.932, 1.985), (0.919, 2.217), (0.935, 1.959), (0.933, 1.995), (0.936, 1.961)),
    "centipede": ((0.691, 3.774), (0.956, 1.711), (0.958, 1.686), (0.961, 1.622), (0.957, 1.709), (0.960, 1.645)),
    "venture": ((0.607, 3.868), (0.957, 1.749), (0.956, 1.648), (0.964, 1.512), (0.956, 1.727), (0.964, 1.510)),
}

#: Zhang et al. 2017, table 2: accuracy and score for each method. Masking alone was not played.
METHODS = ("no-gaze", "masking", "masking-image")
PAPER_POLICY = {
    "breakout": ((0.815, 0.9), (0.825, None), (0.862, 8.1)),
    "freeway": ((0.967, 30.2), (0.963, None), (0.964, 29.4)),
    "enduro": ((0.606, 155.0), (0.621, None), (0.619, 106.9)),
    "riverraid": ((0.725, 2448.4), (0.592, None), (0.725, 3182.4)),
    "seaquest": ((0.460, 244.0), (0.605, None), (0.616, 441.9)),
    "ms_pacman": ((0.546, 509.8), (0.702, None), (0.706, 937.2)),
    "centipede": ((0.619, 5001.9), (0.641, None), (0.670, 7047.5)),
    "venture": ((0.467, 307.0), (0.540, None), (0.533, 179.0)),
}

#: The Atari-HEAD paper: its gaze network's NSS, AUC, KL and CC; then its scores without and with gaze.
ATARI_HEAD_RESULTS = {
    "seaquest": ((6.35, 0.964, 1.469, 0.552), (206, 841)),
    "ms_pacman": ((4.67, 0.945, 1.858, 0.453), (1168, 1476)),
    "breakout": ((6.15, 0.972, 1.266, 0.583), (1.3, 16.1)),
    "freeway": ((7.62, 0.976, 1.133, 0.641), (30.1, 30.2)),
    "enduro": ((8.42, 0.988, 0.830, 0.703), (418, 395)),
    "riverraid": ((6.22, 0.966, 1.497, 0.534), (2640, 4106)),
    "centipede": ((5.06, 0.956, 1.750, 0.473), (6169, 9656)),
    "venture": ((5.72, 0.960, 1.605, 0.513), (286, 400)),
}

#: From their authors' result files, with sticky actions: Seaquest and Ms. Pac-Man.
REINFORCEMENT = {
    "MR.Q at 2M steps": (3_222, 4_558),
    "PPO at 10M": (1_873, 4_802),
    "DreamerV3 at 10M": (5_318, 9_952),
    "IQN at 10M": (39_321, 3_941),
    "Rainbow at 10M": (102_166, 3_608),
}


def reinforcement(game: str) -> dict[str, int]:
    """Published scores of agents that learned from reward alone."""
    by_game = zip(("seaquest", "ms_pacman"), zip(*REINFORCEMENT.values()))
    return dict(zip(REINFORCEMENT, dict(by_game).get(game, ())))


def scores(game: str) -> dict[str, dict[str, float | None]]:
    """Published scores of cloned policies, without and with gaze, by source."""
    if game not in PAPER_POLICY:
        return {}
    pairs = {PAPER: (PAPER_POLICY[game][0][1], PAPER_POLICY[game][2][1]), ATARI_HEAD: ATARI_HEAD_RESULTS[game][1]}
    return {source: {"without_gaze": plain, "with_gaze": gaze} for source, (plain, gaze) in pairs.items()}
