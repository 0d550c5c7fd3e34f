"""The Full-Scale Gambler, usable on its own: it imports nothing else of gamblerlab."""

from gamblerlab.gambler.game import Round, budget, frozen, winnings
from gamblerlab.gambler.network import Gambler
from gamblerlab.gambler.stakes import anchor_losses

__all__ = ["Gambler", "Round", "anchor_losses", "budget", "frozen", "winnings"]
