"""Random ONNX graphs with known results, and a way to cut a failing one down."""

from . import elementwise, layers, sequences, views
from .builder import Graph, Unfit

MOVES = elementwise.MOVES | layers.MOVES | sequences.MOVES | views.MOVES


def random_graph(seed, trials=1):
    """Each graph favours a few kinds of move, so that they meet each other often."""
    g = Graph(seed, trials)
    favourites = g.random.sample(list(MOVES), 5)
    weights = [weight * (6 if move in favourites else 1) for move, weight in MOVES.items()]
    g.start()
    remaining = g.random.randint(4, 14)
    while remaining:
        (move,) = g.random.choices(list(MOVES), weights)
        try:
            g.publish(move(g, g.pick()))
            remaining -= 1
        except Unfit:
            continue
    g.choose_outputs()
    return g
