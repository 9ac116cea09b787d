"""Making a form act once, however often it is sent.

Each rendered form has a nonce, from which its writes get their request ids. The store keeps a write's receipt in the
write's own transaction, so a repeat gets the first result from any server process, and needs no script.
"""

from erstwhile.operations.base import In, Operation, Out
from erstwhile.text.hashing import digest, new_id
from erstwhile.web.request import PageContext


def request_id(ctx: PageContext, operation: Operation[In, Out], **arguments: object) -> str:
    """A form that is changed and sent again is a new request."""
    return digest(ctx.form.get("nonce") or new_id("form"), operation.name, arguments)


def once(ctx: PageContext, operation: Operation[In, Out], **arguments: object) -> Out:
    """Runs a form's write. Read nothing first that the write removes, or a repeat will fail there."""
    return ctx.run(operation, request_id=request_id(ctx, operation, **arguments), **arguments)
