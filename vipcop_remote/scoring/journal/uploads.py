"""The journal's list of what a run has left on a server, so that even a crashed run tidies up."""

from vipcop_remote.scoring.journal.database import Part


class UploadLog:
    """The ids of the uploads whose deletion has not been confirmed."""

    def __init__(self, part: Part) -> None:
        self._part = part

    def add(self, upload: str) -> None:
        self._part.write("INSERT OR IGNORE INTO uploads VALUES (?1, ?2)", upload)

    def remove(self, upload: str) -> None:
        self._part.write("DELETE FROM uploads WHERE part = ?1 AND id = ?2", upload)

    def ids(self) -> list[str]:
        return [upload for (upload,) in self._part.read("SELECT id FROM uploads WHERE part = ?1")]
