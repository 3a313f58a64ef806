"""Writers of tables and files. Every file is written atomically."""
