"""Reading graph files, against networkx and scipy."""

import re

import networkx as nx
import pytest

from tmagent.controllers.graphs import find_node_index, load_graph
from tmagent.errors import InputError, TmagentWarning

GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
MATRIX_MARKET_BANNER = "%%MatrixMarket matrix "
MANY_NODES = "".join(f'<node id="{node}"/>' for node in range(3000))


@pytest.fixture
def read_graph(tmp_path):
    def load(text, **options):
        (tmp_path / "graph").write_bytes(text.encode())
        return load_graph(tmp_path / "graph", **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3",
        "\ufeff1\t2\r\n\r\n2   3\r\n",
        "# a comment, with commas\n% another\n  1 2  # and one here\n2 3\n",
        "1,2\n,\n2, 3,\n",
        "1;2;0,5\n2;3;1,5\n",
        '"1","2"\n"2","3"\n',
        "1,2.0\n2.000e+00,3\n",
        "1 -> 2\n2 -> 3\n",
        '"1" -> "2"\n2-->3\n',
        "| from | to |\n|---|---|\n| 1 | 2 |\n| 2 | 3 |\n",
        "1 2 0.5\n2 3 1e-3\n",
        "1 2 {'weight': 4}\n2 3 {}\n",
        "Source,Target,Weight\n1,2,9\n2,3,9\n",
        "My graph, as of May\n\nfrom to\n1 2\n2 3\n",
        "Ends,,Size\nsource,target,weight\n1,2,9\n2,3,9\n",
        "caller callee\n1 2\n2 3\n",
        ",target,source\n0,2,1\n1,3,2\n",
        "sep=;\nnode_1;node_2\n1;2\nnode_1;node_2\n2;3\n",
        "c arcs\np sp 3 2\na 1 2 7\nA 2 3 7\n",
        "1\t2\tknows\t3\n2\t3\t\t\n",
        "1,2 #first\n#2,1\n2,3\n",
        "1 2 #first edge\n2 3\n",
        "% by hand\n*Network n\n*vertices 3\n*ARCSLIST\n1 2\n2 3\n",
        '*Vertices 3\n*Arcs :1 "likes"\n*Arcs\n1: 1 2 1\n2:2 3\n',
        'Creator "x" Version 1 graph [ directed 1 node [ id 1 size NaN ] node [ id 2 size -Inf ]\n'
        "node [ id 3 ] edge [ source 1 target 2 weight Inf ] edge [ source 2 target 3 ] ]",
        "*Vertices 3\n*Matrix\n0 1 0\n0 0 0.5\n0 0 0\n",
        MATRIX_MARKET_BANNER + "coordinate real general\n% note\n3 3 3\n1 2 1e-3\n2 3 -1\n3 1 0\n",
        MATRIX_MARKET_BANNER + "array integer general\n3 3\n0\n0\n0\n1\n0\n0\n0\n1\n0\n",
        'Creator "me"\ngraph\n[\ndirected 1 node [ id 1 ] node [ id 2 ] node [ id 3 ]\n'
        + "edge [ source 1 target 2 ] edge [ source 2 target 3 ]\n" * 2
        + "]",
    ],
)
def test_equivalent_files_give_the_same_directed_graph(read_graph, text):
    graph = read_graph(text)
    assert graph.is_directed() and sorted(graph.edges) == [("1", "2"), ("2", "3")]
    assert len(graph) == 3


@pytest.mark.parametrize(
    "text",
    [
        "# Undirected graph: from SNAP\n1 2\n",
        "% sym unweighted\n1 2\n",
        "Source,Target,Type\n1,2,Undirected\n",
        "c edges\np edge 2 1\ne 1 2\n",
        "*Vertices 2\n*Edges\n1 2 1.0 c Blue\n",
        MATRIX_MARKET_BANNER + "coordinate pattern symmetric\n2 2 1\n1 2\n",
        MATRIX_MARKET_BANNER + "array real skew-symmetric\n2 2\n1\n",
    ],
)
def test_a_file_can_say_that_it_is_undirected(read_graph, text):
    assert read_graph(text).has_edge("2", "1")


def test_undirected_option_adds_reverse_edges(read_graph):
    assert read_graph("1 2", undirected=True).has_edge("2", "1")


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("New York\tSão Paulo\n", [("New York", "São Paulo")]),
        ('"Doe, J.",C#\n', [("Doe, J.", "C#")]),
        ('"New York" O\'Hare\n', [("New York", "O'Hare")]),
        ("u v\nv w\n", [("u", "v"), ("v", "w")]),
        ("start a\nstart end\n", [("start", "a"), ("start", "end")]),
        ("# header: source target\nsource a\n", [("source", "a")]),
        ("source,target\n#cats,#dogs\nann,#cats\n", [("ann", "#cats"), ("#cats", "#dogs")]),
        ("\u00e9 a\ne\u0301 b\n", [("é", "a"), ("é", "b")]),
        ("#cats #dogs\n", [("#cats", "#dogs")]),
        ('"#cats",ann\n', [("#cats", "ann")]),
        ("Paris (TX),Rome (GA)\n", [("Paris (TX)", "Rome (GA)")]),
        ("1 2 1\n2 3 1\n3 1 1\n", [("1", "2"), ("2", "3"), ("3", "1")]),
        ("p q\ne f\nc q\n", [("p", "q"), ("e", "f"), ("c", "q")]),
        ("1 2\n3 4\n", [("1", "2"), ("3", "4")]),
        ("n1 n2\nn3 n4\n", [("n1", "n2"), ("n3", "n4")]),
        ("ida,max,3\nida,eva,1\n", [("ida", "max"), ("ida", "eva")]),
        ("ida,max,likes\nmax,eva,knows\n", [("ida", "max"), ("max", "eva")]),
        ("caller,callee,weight\n5,6,1\n", [("5", "6")]),
        ("start,end,source,target\n1,2,a,b\n", [("a", "b")]),
        ("date,from,to,subject\n2020,a,b,hello\n", [("a", "b")]),
    ],
)
def test_names_are_kept(read_graph, text, edges):
    assert list(read_graph(text).edges) == edges


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("round,white,black\n7,1,2\n8,2,3\n", {"columns": ("White", "black")}),
        ("round,white,black\n7,1,2\n8,2,3\n", {"columns": (2, 3)}),
        ("Games\nblack;round;white\n2;7;1\n3;8;2\n", {"columns": ("white", 1)}),
        ("may 1 2\njune 2 3\n", {"columns": (2, 3)}),
        ("1 to 2\n2 to 3\n", {"columns": (1, 3)}),
        ("3 2\n1 2\n2 3\n", {"header": True}),
        ("0,1,2\n7,1,2\n8,2,3\n", {"header": True, "columns": (2, 3)}),
    ],
)
def test_columns_and_header_options_resolve_ambiguity(read_graph, text, options):
    assert list(read_graph(text, **options).edges) == [("1", "2"), ("2", "3")]


def test_header_option_decides_whether_the_first_row_is_an_edge(read_graph):
    text = "child,parent\nida,max\n"
    assert list(read_graph(text, header=True).edges) == [("ida", "max")]
    assert list(read_graph(text, header=False).edges) == [("child", "parent"), ("ida", "max")]
    assert list(read_graph("source,target\n", header=False).edges) == [("source", "target")]


def test_first_row_is_an_edge_if_a_name_recurs_on_the_last_line(read_graph):
    text = "ida max\n" + "".join(f"n{index} n{index + 1}\n" for index in range(500)) + "n0 ida"
    assert read_graph(text).has_edge("ida", "max")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            "a,b,c\n1,2,3\n",
            {"columns": ("a", "d")},
            "no column is named 'd'\n.*\nhint: use a, b, c",
        ),
        ("a,a,c\n1,2,3\n", {"columns": ("a", "c")}, "several columns"),
        ("1,2,3\n", {"columns": (0, 1)}, "from 1 to 3, got 0"),
        ("1,2,3\n", {"columns": (2, 2)}, "both column 2"),
        ("1,2,3\n", {"columns": "12"}, "expected two columns"),
        ("season,home,away\n1,ida,max\n", {"columns": (2, 3)}, "a header or an edge"),
        ("season,home,away\n1,ida,max\n", {"header": True}, "columns are ambiguous"),
        ("p edge 2 1\ne 1 2\n", {"header": False}, "not an edge list"),
    ],
)
def test_invalid_or_insufficient_options_raise_errors(read_graph, text, options, message):
    with pytest.raises(InputError, match=message):
        read_graph(text, **options)


def test_gml_keeps_a_label_of_zero_and_nan_in_a_string(read_graph):
    graph = read_graph('graph [ node [ id 5 label 0 ] node [ id 0 label "NaN" ] ]')
    assert list(graph) == ["0", "NaN"]


def test_pajek_two_mode_matrix_joins_the_modes(read_graph):
    graph = read_graph("*Vertices 5 2\n*Matrix\n1 0 1\n0 1 0\n")
    assert not graph.is_directed()
    assert sorted(graph.edges) == [("1", "3"), ("1", "5"), ("2", "4")]


def test_nodes_without_edges_count(read_graph):
    assert len(read_graph("a b\nc\n")) == 3
    assert len(read_graph("p edge 9 1\ne 1 2\n")) == 9


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    "write", [nx.write_graphml, nx.write_gml, nx.write_pajek, nx.write_edgelist]
)
def test_files_written_by_networkx_round_trip(tmp_path, write, directed):
    graph = nx.relabel_nodes(nx.gnp_random_graph(30, 0.5, seed=0, directed=directed), str)
    write(graph, tmp_path / "graph")
    loaded = load_graph(tmp_path / "graph", undirected=write is nx.write_edgelist and not directed)
    assert loaded.is_directed() == directed and loaded.adj == graph.adj


def test_comment_that_may_be_an_edge_gives_a_warning(read_graph):
    with pytest.warns(TmagentWarning, match=":2: .*comment"):
        assert list(read_graph("ann,bob\n#cats,ann\n").edges) == [("ann", "bob")]


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_files_written_by_scipy_round_trip(tmp_path, directed, dense):
    graph = nx.gnp_random_graph(12, 0.4, seed=0, directed=directed)
    write = pytest.importorskip("scipy.io").mmwrite
    write(tmp_path / "g.mtx", (nx.to_numpy_array if dense else nx.to_scipy_sparse_array)(graph))
    loaded = load_graph(tmp_path / "g.mtx")
    assert loaded.adj == nx.relabel_nodes(graph, lambda node: str(node + 1)).adj


def test_graphml_may_be_mixed_and_nested_and_have_ports_and_hyperedges(read_graph):
    body = """<key id="k" attr.name="seen" attr.type="boolean"/><key id="n" attr.name="name"/>
    <graph edgedefault="undirected">
      <edge source="p" target="q" sourceport="east"/><edge source="q" target="r" directed=" 1 "/>
      <node id="p"><data key="k"> true </data><data key="n">Rome</data><port name="east"/></node>
      <node id="q"><graph edgedefault="directed">
        <node id="r"/><node id="s"/><edge source="r" target="s"/></graph></node>
      <hyperedge><endpoint node="s"/><endpoint node="t"/><endpoint node="p"/></hyperedge>
    </graph><graph><node id="t"/></graph>"""
    graph = read_graph(GRAPHML.format(body))
    assert sorted(map("".join, graph.edges)) == sorted(
        re.findall(r"\w+", "pq qp qr rs st ts sp ps tp pt")
    )
    assert find_node_index(graph, "Rome") == find_node_index(graph, "p")


def test_pajek_may_mix_arcs_and_edges_and_its_labels_come_before_its_numbers(read_graph):
    graph = read_graph('*Vertices 3\n1 "2" 0.1 0.2\n2 "New York"\n*Edges\n1 2\n*Arcs :1 "r"\n2 3\n')
    assert sorted(graph.edges) == [("2", "New York"), ("New York", "2"), ("New York", "3")]
    assert [find_node_index(graph, name) for name in (1, 2, 3, "New York")] == [0, 0, 2, 1]


def test_bundled_graphs_match_networkx():
    assert load_graph("florentine").adj == nx.florentine_families_graph().adj
    assert load_graph("karate").edges == nx.relabel_nodes(nx.karate_club_graph(), str).edges
    assert nx.descendants(load_graph("one_way"), "1") == set(map(str, range(2, 11)))
    with pytest.raises(InputError, match="florentine, karate, one_way"):
        load_graph("nowhere")


def test_nodes_are_found_by_name_text_or_label():
    graph = nx.Graph([(7, "8")])
    graph.add_node("n2", label="Rome")
    assert [find_node_index(graph, name) for name in (7, "7", 8, "n2", "Rome")] == [0, 0, 1, 2, 2]
    with pytest.raises(InputError, match="no node '9'\nhint: it has 7, 8, n2"):
        find_node_index(graph, 9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "contains no graph"),
        ("source,target\nsource,a\na,target\n", "a header or an edge"),
        pytest.param("a b\n" + " {" * 3000, ":2: the line is over", id="long line"),
        ("a\0b", "binary data"),
        ("a,b\n,c\n", ":2: expected a source and a target"),
        ('"a","b"\n"","c"\n', ":2: expected a source and a target"),
        ("a,b\nb,c\nc d\n", ":3: this line does not use"),
        ("New York Boston\n", ":1: expected a source, a target and"),
        ('"a b\n', ":1: cannot split"),
        ("0 1 0\n0 0 1\n1 0 0\n", "adjacency matrix"),
        (",a,b\na,0,1\nb,1,0\n", "adjacency matrix"),
        ("1 2 3\n2 3\n3\n", "differ in length"),
        ("4 2\n1 2\n3 4\n", "numbers of nodes and edges"),
        pytest.param("a b\n" * 300 + "a b 3\n", ":301: the lines differ in length", id="late"),
        ("digraph G {\na -> b\n}", "not a known graph format"),
        ('{"nodes": [1, 2],\n"links": []}', "use an edge list"),
        ("[[1, 2],\n[2, 3]]", "not a known graph format"),
        ("(0, 0) (0, 1) {}\n(0, 1) (1, 1) {}\n", "not a known graph format"),
        ("a: b\nb: c\n", "not a known graph format"),
        ("1 2 0,5\n2 3 1,5\n", "not a known graph format"),
        ("1 - 2\n2 - 3\n", "'-' is not a node name"),
        ("1 to 2\n2 to 3\n", "'to' may be a node, or a word"),
        ("1 -- 2\n2 -- 3\n", "'--' is not a node name"),
        ("1 <-> 2\n", "'1 <' is not a node name"),
        ("a -> b -> c\n", "'b -> c' is not a node name"),
        ("a -> b, c\nb -> c\n", "'b, c' is not a node name"),
        ("1\t2,3\n2\t3\n", "'2,3' is not a node name"),
        ("a,Team #red\na,Team #blue\n", "'Team #red' is not a node name"),
        ("a b\nc d\nu v\n", ":3: this line may be a header or an edge"),
        ("a b\nc d\n1 2\n", ":2: this line may be a header or an edge"),
        (",caller,callee\n0,5,6\n1,6,7\n", ":1: .*columns are ambiguous"),
        ("id,caller,callee\n0,5,6\n1,6,7\n", ":1: .*columns are ambiguous"),
        ("3\n0 1 1\n1 0 1\n1 1 0\n", "adjacency matrix"),
        ("0 5 2\n5 0 3\n2 3 0\n", "adjacency matrix"),
        ("a,b,c\nb,a,c\nc,a,b\n", "a node and its neighbours"),
        ("1 2 3 4\n2 1 3 4\n3 1 2 4\n4 1 2 3\n", "a node and its neighbours"),
        ("child,parent\nida,max\nmax,eva\n", ":1: .*neither of its names occurs again"),
        ("Family\nchild,parent\nida,max\nchild,parent\n", ":2: .*a header or an edge"),
        ("0,1\nida,max\nmax,eva\n", ":1: .*a header or an edge"),
        ("word,next,count\nword,play,3\n", "'count' stands above numbers"),
        ("round,white,black\n1,2,3\n2,3,4\n", "ambiguous: the header does not name"),
        ("time,sender,weight\n1,2,3\n2,3,4\n", "ambiguous: the header does not name"),
        ("season,home,away\n2019,ida,max\n2020,max,eva\n", "a header or an edge"),
        ("2019,ida,max\n2020,max,eva\n", "column 3 may hold nodes"),
        ("900,1,2\n901,2,3\n902,3,1\n", "column 3 may hold nodes"),
        ("ida,knows,max\neva,knows,leo\n", "column 3 may hold nodes"),
        ("start,end,caller,callee\n1,2,a,b\n", "may be nodes or times"),
        ("tenant,landlord,from,to\na,b,2001,2009\n", "may be nodes or times"),
        ("head,relation,tail\na,likes,b\n", "tail to head"),
        ("from,to,src,dst\n1,2,a,b\n", "several candidates"),
        ('"from" "to"\n"1" 5 6\n"2" 6 7\n', "may number the rows"),
        ("*Vertices 3 1\n*Matrix\n1 1\n1 0\n", ":4: expected a matrix of 1 rows"),
        ("a-b\nb-c\n", "no line has a source and a target"),
        (MATRIX_MARKET_BANNER + "coordinate pattern general\n2 3 1\n2 1\n", ":2: .*square"),
        (MATRIX_MARKET_BANNER + "coordinate pattern general\n2 2 2\n2 1\n", "truncated"),
        (MATRIX_MARKET_BANNER + "coordinate real general\n2 2 1\n2 1 x\n", ":3: expected numbers"),
        (MATRIX_MARKET_BANNER + "array real general\n2 2\n1\n", "truncated"),
        ("*Vertices 2\n*Arcs\n1 3\n", ":3: expected nodes from 1 to 2"),
        ("*Vertices 2\n*Partition p\n", ":2: expected one network"),
        ("graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "invalid GML"),
        pytest.param("graph [ " + "a [ " * 5000, "invalid GML", id="deep"),
        ('<?xml version="1.0"?><gexf/>', "not GraphML"),
        (GRAPHML.format('<graph><locator href="other"/></graph>'), "another file"),
        ("p edge 2 1\ne 1 3\n", ":2: expected nodes from 1 to 2"),
        ("p edge 3 3\ne 1 2\n", "truncated"),
        ("c no problem line\ne 1 2\ne 2 3\n", "p edge"),
        ("p edge 99999999999 0\n", "limit of 2,048"),
        pytest.param("".join(f"{i} x\n" for i in range(3000)), "limit of 2,048", id="edges"),
        pytest.param(GRAPHML.format(f"<graph>{MANY_NODES}</graph>"), "limit of 2,048", id="nodes"),
        (GRAPHML.format("<graph>"), "invalid GraphML"),
        (GRAPHML.format('<graph><node id="a"/><edge source="a" target="b"/></graph>'), "'b' is"),
        ('<!DOCTYPE g [<!ENTITY e "x">]>' + GRAPHML.format("&e;"), "entities"),
    ],
)
def test_invalid_and_ambiguous_files_raise_specific_errors(read_graph, text, message):
    with pytest.raises(InputError, match=message):
        read_graph(text)
