"""The Gambler in your own loop, on torchvision's stock RetinaNet."""

import torch
from torchvision.models.detection import retinanet_resnet50_fpn

from gamblerlab.gambler import Gambler, Round, anchor_losses, frozen, winnings


def watch(model):
    """Return a function that gives the `Round` of the model's latest training pass."""
    head, seen = model.head.classification_head, {}
    focal_loss = head.compute_loss

    def compute_loss(targets, outputs, matches):
        # torchvision also marks ignored anchors -2 and background -1, so those index the tail.
        tables = [torch.cat([each["labels"], matches[0].new_tensor([-2, -1])]) for each in targets]
        seen["labels"] = torch.stack(
            [table[own] for table, own in zip(tables, matches, strict=True)]
        )
        return focal_loss(targets, outputs, matches)

    head.compute_loss = compute_loss
    model.backbone.register_forward_pre_hook(lambda _, x: seen.update(images=58 * x[0], logits=[]))
    head.cls_logits.register_forward_hook(lambda _, x, out: seen["logits"].append(out))
    return lambda: Round(**seen, losses=anchor_losses(seen["logits"], seen["labels"]))


def detector_loss(model, gambler, latest, images, targets, weight=1.0):
    stock, game = sum(model(images, targets).values()), latest()
    with frozen(gambler):
        return stock + weight * winnings(gambler(game), game.losses)


def gambler_loss(model, gambler, latest, images, targets):
    with torch.no_grad(), frozen(model):
        model(images, targets)
    game = latest()
    return -winnings(gambler(game), game.losses)


if __name__ == "__main__":
    model = retinanet_resnet50_fpn(num_classes=3, weights_backbone=None, min_size=128, max_size=160)
    gambler, latest = Gambler(classes=3, anchors=9, width=8), watch(model)
    players = {
        gambler_loss: torch.optim.Adam(gambler.parameters(), 1e-4),
        detector_loss: torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9),
    }
    images = list(torch.rand(2, 3, 128, 160))
    targets = [{"boxes": torch.tensor([[20.0, 30, 90, 100]]), "labels": torch.tensor([2])}] * 2
    for objective in (gambler_loss, detector_loss, detector_loss):
        loss = objective(model, gambler, latest, images, targets)
        loss.backward()
        players[objective].step()
        players[objective].zero_grad()
        print(f"{objective.__name__}: {loss.item():.4f}")
