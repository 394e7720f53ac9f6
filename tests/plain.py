"""HAFusion, PRISM and RE-SAT in plain PyTorch, equation by equation, at their default settings.

This is the oracle for the shipped layers, and the baseline of the benchmarks. It starts from a copy of a
shipped model's weights and shares no code with it.
"""

import math
from itertools import count, takewhile

import torch
from torch.nn import functional as F


class Plain:
    def __init__(self, name, model, city, dropout=0.0):
        self.name, self.rate, self.heads = name, dropout, model.fusion.regions[0].attention.heads
        found = {key: value.detach() for key, value in model.named_parameters()}
        for key in list(found):
            # These layers keep their weights in whichever form is fastest. Here all are in × out, with a bias row.
            if key.endswith(".expand"):
                found[f"{key}.weight"], found[f"{key}.bias"] = found.pop(key).tensor_split([-1], dim=1)
            elif key.endswith((".qkv", ".contract")):
                bias = found.pop(f"{key}_bias")
                found[f"{key}.weight"], found[f"{key}.bias"] = found.pop(key).mT, bias.view(len(bias), 1, -1)
        self.weights = {
            key: [copy.contiguous().clone().requires_grad_() for copy in (value if value.dim() == 3 else [value])]
            for key, value in found.items()
        }
        tensors = {key: torch.tensor(value, dtype=torch.get_default_dtype()) for key, value in city.views.items()}
        self.inputs = [tensors["poi"], tensors["landuse"], tensors.get("mobility", tensors["flow"])]
        self.flow = tensors["flow"]
        self.targets = [self.cosines(view) for view in self.inputs[:2]]
        self.integrals, self.last_errors = [0, 0], [None, None]
        if name == "resat":
            points = torch.tensor(city.geometry.centroids)
            distances = torch.cdist(points, points, p=1)
            apart = ~torch.eye(len(points), dtype=torch.bool)
            kernel = torch.exp(-((distances / distances[apart].std(correction=0)) ** 2))
            self.proximity = (kernel * apart * (kernel >= 0.1)).to(self.flow.dtype)

    def parameters(self):
        return [copy for copies in self.weights.values() for copy in copies]

    def numbered(self, pattern, probe=""):
        return [pattern.format(i) for i in takewhile(lambda i: pattern.format(i) + probe in self.weights, count())]

    def drop(self, x):
        return F.dropout(x, self.rate)

    def linear(self, name, x, view=0):
        bias = self.weights.get(f"{name}.bias")
        return F.linear(x, self.weights[f"{name}.weight"][view].T, bias[view][0] if bias else None)

    def norm(self, name, x, view=0):
        gain, bias = (self.weights[f"{name}.{key}"][view].view(-1) for key in ("weight", "bias"))
        return F.layer_norm(x, x.shape[-1:], gain, bias)

    def mlp(self, name, x, view=0):
        x = F.leaky_relu(self.linear(f"{name}.second", self.linear(f"{name}.first", x, view), view), 0.3)
        return F.leaky_relu(self.linear(f"{name}.third", x, view), 0.3)

    def feed_forward(self, name, x, view):
        hidden = self.drop(F.relu(self.linear(f"{name}.feed_forward.expand", x, view)))
        return self.linear(f"{name}.feed_forward.contract", hidden, view)

    def attention(self, name, x, view, bias=0):
        parts = self.linear(f"{name}.attention.qkv", x, view).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(0, 1) for part in parts)
        weights = self.drop((query @ key.mT / math.sqrt(query.shape[-1]) + bias).softmax(-1))
        return self.linear(f"{name}.attention.out", (weights @ value).transpose(0, 1).flatten(1), view), weights

    def stack(self, name, x, view=0):
        blocks = self.numbered(name + ".{}", ".output_norm.weight")
        for block in blocks:
            y, weights = self.attention(block, x, view)
            if f"{block}.summary.slope" in self.weights:
                u, b = (self.weights[f"{block}.summary.{key}"][view].view(-1, 1, 1) for key in ("slope", "offset"))
                e = u * weights.mean(0) + b
                y = y + self.linear(f"{block}.summary.output", (e.softmax(-1) * e).sum(-1).T, view)
            x = self.norm(f"{block}.attention_norm", x + self.drop(y), view)
            x = self.norm(f"{block}.output_norm", x + self.drop(self.feed_forward(block, x, view)), view)
        return self.mlp(f"{name}.{len(blocks)}", x, view)

    def halearning(self):
        within = []
        for view, x in enumerate(self.inputs):
            if f"encoder.lifts.{view}.0.weight" in self.weights:
                x = self.drop(F.relu(self.linear(f"encoder.lifts.{view}.0", x)))
            within.append(self.stack("encoder.intra", x, view))
        across = within = torch.stack(within)
        for key in self.numbered("encoder.inter.keys.{}"):
            a = (across @ self.weights[key][0]).softmax(0)
            across = a / a.sum(-1, keepdim=True) @ self.weights[key.replace("keys", "values")][0]
        p, q = self.weights["encoder.mix"][0]
        return (p * within + q * self.mlp("encoder.inter.mlp", across)) / (p + q)

    def spatial_transformer(self):
        degrees = self.proximity.sum(1, keepdim=True)
        degrees = degrees / (degrees.max() + 1e-8)
        outputs = []
        for view, x in enumerate(self.inputs):
            x = self.linear(f"encoder.lifts.{view}", x) + self.linear("encoder.lift_degrees", degrees, view)
            for layer in self.numbered("encoder.layers.{}", ".slopes"):
                bias = 0.4 * self.weights[f"{layer}.slopes"][0][view].view(-1, 1, 1) * self.proximity
                x = x + self.drop(self.attention(layer, self.norm(f"{layer}.attention_norm", x, view), view, bias)[0])
                x = x + self.drop(self.feed_forward(layer, self.norm(f"{layer}.feed_forward_norm", x, view), view))
            outputs.append(self.mlp("encoder.output.1", self.norm("encoder.output.0", x, view), view))
        return torch.stack(outputs)

    def view_weights(self, views):
        left, right = self.linear("fusion.join.sides", self.linear("fusion.join.project", views.mT)).unbind(-1)
        scores = [torch.stack([F.leaky_relu(own + other, 0.3) for other in right]).mean() for own in left]
        return torch.stack(scores).softmax(0).view(-1, 1, 1), 0

    def routing(self, views):
        scores = self.linear("fusion.join.gate.2", F.relu(self.linear("fusion.join.gate.0", views)))
        top, chosen = scores.topk(2, dim=0)
        kept = top.softmax(0)
        return torch.zeros_like(scores).scatter(0, chosen, kept), 0.01 * -(kept * kept.log()).sum(0).mean()

    def cosines(self, rows):
        return F.cosine_similarity(rows.unsqueeze(1), rows.unsqueeze(0), dim=-1)

    def similarity_loss(self, view, vectors):
        if self.name == "resat":
            return (self.targets[view] - vectors @ vectors.T).abs().mean()
        error = self.cosines(vectors) - self.targets[view]
        if self.name == "hafusion":
            return (error**2).mean()
        integral = 0.9 * self.integrals[view] + error
        change = error * 0 if self.last_errors[view] is None else error - self.last_errors[view]
        self.integrals[view], self.last_errors[view] = integral.detach(), error.detach()
        return (error**2).mean() + 0.01 * (integral**2).mean() + 0.1 * (change**2).mean()

    def flow_loss(self, embedding):
        z = self.linear("losses.flow.source", embedding) @ self.linear("losses.flow.target", embedding).T
        if self.name == "resat":
            return sum(-(self.flow / self.flow.sum(d, keepdim=True) * z.log_softmax(d)).sum() for d in (0, 1))
        return sum(-(self.flow / self.flow.mean() * (z.softmax(d) + 1e-4).log()).sum() for d in (0, 1))

    def forward(self):
        """The embedding, the three losses and the total that is minimised."""
        views = self.spatial_transformer() if self.name == "resat" else self.halearning()
        weights, regulariser = self.routing(views) if self.name == "prism" else self.view_weights(views)
        embedding = self.mlp("fusion.output", self.stack("fusion.regions", (weights * views).sum(0)))
        similarities = [self.similarity_loss(v, self.linear("losses.similarity.heads", embedding, v)) for v in (0, 1)]
        losses = torch.stack([self.flow_loss(embedding), *similarities])
        if self.name == "prism":
            s = self.weights["balancer.log_variances"][0]
            return embedding, losses, (0.5 * torch.exp(-s) * losses + 0.5 * s).sum() + regulariser
        shares = self.weights["balancer.logits"][0].softmax(0) if self.name == "resat" else 1
        return embedding, losses, (shares * losses).sum()

    def optimiser(self):
        balancing = [copies[0] for key, copies in self.weights.items() if key.startswith("balancer")]
        others = [copy for key, copies in self.weights.items() if not key.startswith("balancer") for copy in copies]
        return torch.optim.Adam([{"params": others, "weight_decay": 5e-4}, {"params": balancing}], lr=5e-4)

    def step(self, optimiser):
        optimiser.zero_grad()
        embedding, losses, total = self.forward()
        total.backward()
        optimiser.step()
        return embedding.detach(), losses.detach()
