"""What agents keep besides the log's episodes: values, documents, notebooks, and the records of their runs."""
