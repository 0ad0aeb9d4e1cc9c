"""Finding the deployment to call, and the limits of its model."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from vipcop_backends.remote.sap.api import AiCore
from vipcop_backends.remote.wire import get_path
from vipcop_remote.backend import Limits
from vipcop_remote.errors import Fatal, Transient

FAMILY = "sap-rpt-"

_RUNNING = "/lm/deployments?scenarioId=foundation-models&status=RUNNING"


@dataclass(frozen=True)
class Deployment:
    """A running deployment of an RPT model.

    Attributes:
        model: Such as "sap-rpt-1.6-large".
        revision: What AI Core calls the model's version, such as "1" or "latest".
        created_at: In ISO 8601, which sorts by time.

    Example:
        >>> Deployment("d1", "sap-rpt-1-small", "latest", "").limits.queries
        128
    """

    id: str
    model: str
    revision: str
    created_at: str

    @property
    def path(self) -> str:
        """Its route on the AI API.

        The listing's own `deploymentUrl` is not followed, so the token and the data can only go to
        the host that the user's credentials name.
        """
        return f"/inference/deployments/{quote(self.id, safe='')}/predict"

    @property
    def is_large(self) -> bool:
        return self.model.endswith("-large")

    @property
    def generation(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.model)))

    @property
    def limits(self) -> Limits:
        """SAP's published limits. Those on classes are only advice, so they are left out."""
        columns = 256 if self.is_large else 100
        return Limits(
            rows=65_536 if self.is_large else 2048,
            columns=columns - 1,  # SAP does not say whether the target counts
            queries=512 if self.generation >= (1, 5) else 128,
        )


async def running_deployments(api: AiCore) -> list[Deployment]:
    """The RPT models that run in the resource group."""
    response = await api.send("GET", _RUNNING)
    resources = response.json("resources")["resources"]
    if not isinstance(resources, list):
        raise Transient(f"{response.host} did not answer with a list of deployments.")
    found = []
    for resource in resources:
        name = _model_field(resource, "name")
        if name.startswith(FAMILY) and resource.get("status") == "RUNNING":
            revision = _model_field(resource, "version")
            created_at = str(resource.get("createdAt", ""))
            found.append(Deployment(str(resource.get("id")), name, revision, created_at))
    return found


def _model_field(resource: Any, name: str) -> str:
    """The service has two spellings for the details of a deployment."""
    current = get_path(resource, f"details.resources.backendDetails.model.{name}")
    older = get_path(resource, f"details.resources.backend_details.model.{name}")
    return str(current or older or "")


def choose(
    running: list[Deployment],
    model: str | None,
    deployment_id: str | None,
    resource_group: str,
) -> Deployment:
    """The deployment that the user asked for.

    Where that leaves a choice, it is a small model before a large one, as SAP advises, and then
    the newest.

    Raises:
        Fatal: No such deployment is running. The message lists those that are.
    """
    matches = [each for each in running if model in (None, each.model) and deployment_id in (None, each.id)]
    if matches:
        return max(matches, key=lambda each: (not each.is_large, each.generation, each.created_at))

    wanted = f"deployment of {model or 'an SAP RPT model'}"
    if deployment_id:
        wanted += f" with the id {deployment_id}"
    problem = f"The resource group {resource_group!r} has no running {wanted}."
    others = ", ".join(f"{each.model} ({each.id})" for each in running)
    advice = "Create one, or name another group in AICORE_RESOURCE_GROUP or as resource_group=."
    raise Fatal(f"{problem} It has {others}." if others else f"{problem} {advice}", billed=False)
