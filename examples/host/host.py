"""Guards a refund function with Postern, using only the standard library.

It needs POSTERN_URL, and POSTERN_HOST_TOKEN from `postern host add shop`.
"""

from __future__ import annotations

import json
import os
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any, Protocol


class PosternError(Exception):
    """Postern did not carry out a request. Nothing was authorised."""


class NotRunError(Exception):
    """The call was held or refused. The message is fit to show the model."""

    def __init__(self, action: dict[str, Any]) -> None:
        super().__init__(f"{action['status']}: {action.get('message', action.get('result', ''))}")
        self.action = action


def postern(method: str, path: str, **body: object) -> dict[str, Any]:
    """Send one request to the host API."""
    request = urllib.request.Request(
        os.environ["POSTERN_URL"] + "/v1/sessions" + path,
        data=json.dumps(body).encode(),
        method=method,
        headers={"Authorization": "Bearer " + os.environ["POSTERN_HOST_TOKEN"], "Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            reply: dict[str, Any] = json.load(response)
            return reply
    except urllib.error.HTTPError as error:
        raise PosternError(error.read().decode()) from None


class Guarded(Protocol):
    """A tool behind Postern. The model's arguments stay apart from the host's own."""

    def __call__(self, session: str, arguments: dict[str, Any], key: str = "") -> object: ...


def guarded(tool: str) -> Callable[[Callable[..., object]], Guarded]:
    """Run the function only when Postern allows, with the arguments that it returns."""

    def decorate(function: Callable[..., object]) -> Guarded:
        def call(session: str, arguments: dict[str, Any], key: str = "") -> object:
            action = postern("POST", f"/{session}/actions", tool=tool, arguments=arguments, idempotency_key=key)
            if action["status"] == "succeeded":  # before, under the same key
                return action.get("result")
            if action["status"] != "authorized":
                raise NotRunError(action)
            outcome = f"/{session}/actions/{action['id']}/outcome"
            try:
                result = function(**action["arguments"])
            except Exception as error:
                postern("POST", outcome, result=str(error), failed=True)
                raise
            return postern("POST", outcome, result=result).get("result")

        return call

    return decorate


@guarded("billing.refund")
def refund(account_id: str, amount: float) -> dict[str, str]:
    """Refund an amount. Postern fills in the account from the session."""
    print("refunding", amount, "to", account_id)
    return {"refund_id": "re_1"}


def main() -> None:
    """Play one conversation."""
    facts = {"account_id": "A-1001"}
    session = postern("POST", "", peer="customer-42", facts=facts, words="Please refund my last order.")["id"]
    # These stand for what a model asks: the same refund twice, a large one, and one to another account.
    calls: list[tuple[dict[str, Any], str]] = [
        ({"amount": 20}, session + "/order-7"),
        ({"amount": 20}, session + "/order-7"),
        ({"amount": 120}, ""),
        ({"amount": 20, "account_id": "A-2002"}, ""),
    ]
    for arguments, key in calls:
        try:
            print("succeeded:", refund(session, arguments, key))
        except NotRunError as stopped:
            print(stopped)
    postern("DELETE", f"/{session}")


if __name__ == "__main__":
    main()
