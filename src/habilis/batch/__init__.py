"""One prompt or tool over many rows or files, resumably."""

from habilis.batch.rows import Row, Table, files_matching, read_table
from habilis.batch.runner import Batch, RowOutcome
from habilis.batch.tasks import PromptTask, Task, ToolTask

__all__ = [
    "Batch",
    "PromptTask",
    "Row",
    "RowOutcome",
    "Table",
    "Task",
    "ToolTask",
    "files_matching",
    "read_table",
]
