"""The cubin container: its contents as plain data, a reader and a writer."""
