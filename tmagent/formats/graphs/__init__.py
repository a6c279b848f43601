"""Readers of graph files: edge lists, GraphML, GML, Pajek, Matrix Market and DIMACS."""
