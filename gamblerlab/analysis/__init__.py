"""Analyses of plain files: tables in, tables out."""
