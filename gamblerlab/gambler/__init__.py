"""The Full-Scale Gambler, usable on its own: it imports nothing else of gamblerlab."""

from gamblerlab.gambler.game import Round, budget, frozen, winnings
from gamblerlab.gambler.network import Gambler

__all__ = ["Gambler", "Round", "budget", "frozen", "winnings"]
