"""The operation that lists and masks the credentials that a workspace holds."""

from pydantic import Field

from erstwhile.enrichment.secret_scan import Scan
from erstwhile.model.fields import Arguments
from erstwhile.model.scans import Scanned
from erstwhile.tools import rendering
from erstwhile.tools.operation import operation
from erstwhile.tools.session import Session

_SHARED_SERVER = "Lessons that were sent to the shared server are stored there too. Scan that server as well."


class ScanArguments(Arguments):
    confirm: bool = Field(False, description="Mask what is found. This can't be undone.")


@operation("memory_scan", "admin", rendering.as_json, destructive=True, slow=True)
def scan(session: Session, args: ScanArguments) -> Scanned:
    """List where the workspace holds credentials, in all scopes and without showing them. With confirm, mask them in
    every record and index."""
    result = Scan(session.store, session.workspace).run(confirm=args.confirm)
    if not args.confirm:
        return result
    session.after_write()
    # Also when nothing was found, because an earlier scan may have been cut off before this step.
    notices = [*result.notices, *session.scrub()]
    if result.masked and session.task_memory.server(session.workspace):
        notices.append(_SHARED_SERVER)
    return result.model_copy(update={"notices": notices})
