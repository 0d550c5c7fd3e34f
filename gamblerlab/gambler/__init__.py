"""The Full-Scale Gambler, usable on its own: it imports nothing else of gamblerlab."""

from gamblerlab.gambler.focal_loss import anchor_losses
from gamblerlab.gambler.game import Round, budget, frozen, winnings
from gamblerlab.gambler.network import Gambler

__all__ = ["Gambler", "Round", "anchor_losses", "budget", "frozen", "winnings"]
