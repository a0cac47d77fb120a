// Poplar's own interface, in C++11.
#include "check.hpp"

#include <fstream>
#include <poplar/CycleCount.hpp>
#include <poplar/DeviceManager.hpp>
#include <popops/Cast.hpp>
#include <popops/ElementWise.hpp>
#include <popops/Fill.hpp>
#include <poputil/Util.hpp>
#include <poputil/VertexTemplates.hpp>
#include <pva/pva.hpp>
#include <unistd.h>

static const char FLAGS[] = "-O3 -DGAIN=2 -I 'more headers'";

// A tensor, and the number of each of its elements, worked out one element at a time.
struct Numbered {
  Tensor tensor;
  Shape shape;
  Values numbers;

  // `from` turns an index of the new view into one of this.
  Numbered view(const Tensor &made, const Shape &own,
                const std::function<Shape(Shape)> &from) const {
    Numbered result{made, own, {}};
    for (std::size_t i = 0; i < countOf(own); ++i)
      result.numbers.push_back(
          numbers[poputil::flattenIndex(shape, from(poputil::unflattenIndex(own, i)))]);
    return result;
  }
};

static Numbered randomView(const Numbered &x) {
  const unsigned dim = pick(x.shape.size()), other = pick(x.shape.size()), size = x.shape[dim],
                 begin = pick(size), times = 1 + pick(3);
  const bool mayGrow = x.numbers.size() < 300;
  Shape shape = x.shape;
  switch (pick(8)) {
  case 0:
    shape[dim] = 1 + pick(size - begin);
    return x.view(x.tensor.slice(begin, begin + shape[dim], dim), shape,
                  [&](Shape at) { return at[dim] += begin, at; });
  case 1:
    return x.view(x.tensor.reverse(dim), shape,
                  [&](Shape at) { return at[dim] = size - 1 - at[dim], at; });
  case 2:
    shape[dim] = (size + times - 1) / times;
    return x.view(x.tensor.subSample(times, dim), shape,
                  [&](Shape at) { return at[dim] *= times, at; });
  case 3:
    std::swap(shape[dim], shape[other]);
    return x.view(dim == other ? x.tensor : x.tensor.dimShufflePartial({dim, other}, {other, dim}),
                  shape, [&](Shape at) { return std::swap(at[dim], at[other]), at; });
  case 4:
    shape[dim] *= times;
    return !mayGrow ? x : x.view(x.tensor.broadcast(times, dim), shape, [&](Shape at) {
      return at[dim] %= size, at;
    });
  case 5:
    shape[dim] *= times;
    return !mayGrow ? x
                    : x.view(x.tensor.upsample(times, dim, UpsampleMethod::REPEAT), shape,
                             [&](Shape at) { return at[dim] /= times, at; });
  case 6:
    return x.view(concat(x.tensor.slice(begin, size, dim), x.tensor.slice(0, begin, dim), dim),
                  shape, [&](Shape at) { return at[dim] = (at[dim] + begin) % size, at; });
  default:
    std::reverse(shape.begin(), shape.end());
    return {x.tensor.flatten().expand({0}).squeeze({0}).reshape(shape), shape, x.numbers};
  }
}

CASE(views_name_the_right_elements_and_tiles) {
  Bench bench;
  Values numbers(7 * 5 * 6);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Numbered whole{bench.tensor(INT, {7, 5, 6}, numbers), {7, 5, 6}, numbers};
  std::vector<unsigned> owners(numbers.size());
  bench.graph.setTileMapping(whole.tensor, 0);
  for (unsigned round = 0; round < 60; ++round) {
    Numbered x = whole;
    for (unsigned step = 0; step < (round % 10 ? 4 : 60); ++step)
      x = randomView(x);
    CHECK(x.tensor.shape() == x.shape);
    bench.expect(poputil::duplicate(bench.graph, x.tensor, bench.program), x.numbers);
    const auto mapping = bench.graph.getTileMapping(x.tensor);
    for (unsigned tile = 0; tile < mapping.size(); ++tile)
      for (const Interval &interval : mapping[tile])
        for (std::size_t i = interval.begin(); i < interval.end(); ++i)
          CHECK(owners[x.numbers[i]] == tile);
    Values sorted = x.numbers;
    std::sort(sorted.begin(), sorted.end());
    CHECK(x.tensor.containsAliases() ==
          (std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()));
    bench.graph.setTileMapping(x.tensor, round % 8);
    for (double number : x.numbers)
      owners[number] = round % 8;
  }
  bench.run();
}

CASE(a_join_may_grow_part_by_part) {
  Bench bench;
  const Values values = draw(600);
  const Tensor x = bench.tensor(FLOAT, {600}, values);
  Tensor backwards = x.slice(0, 0), nested = x;
  for (unsigned i = 0; i < 600; ++i) {
    backwards = concat(x.slice(i, i + 1), backwards);
    nested = concat(nested.slice(1, 600), nested.slice(0, 1));
  }
  bench.expect(backwards, Values(values.rbegin(), values.rend()));
  bench.expect(nested, values);
  bench.expect(x.slice(0, 1).reinterpret(UNSIGNED_INT).reinterpret(FLOAT), {values[0]});
  bench.expect(
      popops::add(bench.graph, bench.tensor(FLOAT, {1}, {1}).reinterpret(INT), 1, bench.program),
      {0x3F800001});
  bench.run();
}

CASE(a_mapping_may_come_late_and_change) {
  Bench bench;
  Graph &graph = bench.graph;
  const Tensor x = graph.addVariable(FLOAT, {4}, "it's [x]"),
               early = graph.addVariable(FLOAT, {4}, "1");
  graph.setInitialValue(x, 3);
  graph.setInitialValue(x[1], 5);
  graph.setInitialValue<float>(early, {1, 2, 3, 4});
  graph.setTileMapping(early, 2);
  const Tensor sum = popops::add(graph, early, x, bench.program), copy = graph.clone(sum);
  CHECK(graph.getTileMapping(sum)[2] == std::vector<Interval>{{0, 4}});
  graph.setTileMapping(sum[3], 6);
  CHECK(graph.getTileMapping(sum)[2] == std::vector<Interval>{{0, 3}});
  CHECK(graph.getTileMapping(copy)[2] == std::vector<Interval>{{0, 4}});
  bench.expect(sum, {4, 7, 6, 7});
  throws<invalid_tile_mapping>("element 0 of `it_s _x_` has no tile", [&] { bench.run(); });
  Graph window = graph.createVirtualGraph(4, 6);
  window.setTileMapping(x, 1);
  CHECK(window.getTarget().getNumTiles() == 2 && graph.getTileMapping(x)[5].size() == 1);
  throws<invalid_tile_mapping>("there is no tile 2", [&] { window.setTileMapping(x, 2); });
  const Tensor inside = popops::neg(window, early, bench.program);
  const auto tiles = graph.getTileMapping(inside);
  CHECK(tiles[2].empty() && tiles[4].size() + tiles[5].size() > 0);
  bench.run();
  bench.expect(popops::neg(graph, sum, bench.program), {-4, -7, -6, -7});
  bench.run();
}

CASE(splits_are_even_and_in_whole_grains) {
  using Parts = std::vector<std::vector<Interval>>;
  // 42 elements are 11 grains. Parts of at least 2 grains would have 3 at most, and so 4 will do.
  CHECK(poputil::splitRegions({{0, 10}, {15, 20}, {33, 60}}, 4, 8, 6) ==
        Parts{{{0, 8}}, {{8, 10}, {15, 20}, {33, 38}}, {{38, 50}}, {{50, 60}}});
  Bench bench;
  const Tensor x = bench.graph.addVariable(FLOAT, {100});
  poputil::mapTensorLinearlyWithOffset(bench.graph, x, 7);
  CHECK(bench.graph.getTileMapping(x) ==
        Parts{{{32, 66}}, {{66, 100}}, {}, {}, {}, {}, {}, {{0, 32}}});
  CHECK(poputil::templateVertex("A", HALF, true, 3, "B") == "A<half,true,3,B>");
}

CASE(vertices_take_every_kind_of_field) {
  Bench bench;
  Graph &graph = bench.graph;
  CHECK(graph.addCodelets({"codelets.cpp"}, FLAGS) && !graph.addCodelets({"codelets.cpp"}, FLAGS));
  const Tensor x = bench.tensor(INT, {2, 3}, {1, 2, 3, 4, 5, 6}),
               y = bench.tensor(INT, {3}, {0, 0, 0}), totals = bench.tensor(INT, {2}, {0, 0});
  const ComputeSet set = graph.addComputeSet("work");
  bench.program.add(Repeat(2, Execute(set)));
  const VertexRef scale = graph.addVertex(set, poputil::templateVertex("Scale", INT),
                                          {{"x", x[1]}, {"y", y}, {"offset", 100}});
  graph.setInitialValue(scale["factor"], -1.0);
  graph.setTileMapping(scale, 3);
  for (unsigned i = 0; i < 2; ++i) {
    const VertexRef rows = graph.addVertex(set, "WeightedRows", {{"total", totals[i]}});
    if (i == 0) {
      graph.connect(rows["rows"], x);
      graph.setInitialValue(rows["weights"], std::vector<int>{1, 10});
    } else {
      graph.setFieldSize(rows["rows"], 1);
      graph.connect(rows["rows"][0], x.transpose()[2]);
      graph.setInitialValue(rows["weights"][0], 7);
    }
    graph.setTileMapping(rows, i);
    graph.setPerfEstimate(rows, 10);
  }
  throws<unknown_field>("it has `x`, `y`", [&] { graph.connect(scale["z"], y); });
  throws<type_error>("takes int, not float [3]",
                     [&] { graph.connect(scale["x"], graph.addVariable(FLOAT, {3})); });
  throws<graph_connection_error>("rank 1", [&] { graph.connect(scale["x"], x); });
  throws<unknown_vertex_type>("did you mean `Crash`", [&] { graph.addVertex(set, "Crush"); });
  throws<graph_object_load_error>("missing.cpp", [&] { graph.addCodelets("missing.cpp"); });
  throws<graph_program_compilation_error>("gain.hpp", [&] { graph.addCodelets("codelets.cpp"); });
  bench.expect(y, {92, 90, 88});
  bench.expect(totals, {3 * 156, 3 * 63});
  bench.run();
}

CASE(a_crash_names_its_vertex) {
  Bench bench;
  bench.graph.addCodelets("codelets.cpp", CodeletFileType::Auto, FLAGS);
  const ComputeSet set = bench.graph.addComputeSet("doomed");
  bench.graph.setTileMapping(bench.graph.addVertex(set, "Crash"), 5);
  Engine engine(bench.graph, Execute(set));
  engine.load(bench.device);
  throws("in `doomed`, vertex 0 (`Crash` on tile 5)", [&] { engine.run(); });
  throws("process has ended", [&] { engine.run(); });
  bench.expect(bench.tensor(INT, {1}, {4}), {4});
  bench.run();
}

CASE(returning_false_stops_only_a_strict_run) {
  Bench bench;
  bench.graph.addCodelets("codelets.cpp", FLAGS);
  const Tensor mark = bench.tensor(INT, {}, {0});
  const ComputeSet set = bench.graph.addComputeSet();
  bench.graph.setTileMapping(bench.graph.addVertex(set, "Refuse", {{"mark", mark}}), 1);
  bench.program.add(Execute(set));
  bench.expect(mark, {7});
  bench.run();
  throws("returned false", [&] { bench.run({{"ipusim.strict", "true"}}); });
}

// What a program writes to standard error meanwhile.
static std::string said(const std::function<void()> &body) {
  const int before = dup(2);
  std::FILE *const file = std::tmpfile();
  dup2(fileno(file), 2);
  const std::shared_ptr<void> restore(nullptr, [=](void *) { dup2(before, 2); });
  body();
  std::string text(std::ftell(file), ' ');
  std::rewind(file);
  return text.substr(0, std::fread(&text[0], 1, text.size(), file));
}

CASE(what_the_model_lets_pass_is_one_warning) {
  const struct {
    Shape places;
    Values x, y;
    std::string words;
  } lapses[] = {{{1, 1}, {2, 3, 5, 7}, {15, 15}, "a misaligned access"},
                {{4, 5}, {2, 3, 5, 7}, {1, 1}, "index 4 is outside `x`"},
                {{0, 3}, {102, 3, 5, 107}, {102, 107}, "it wrote to `x`"}};
  for (const auto &lapse : lapses) {
    Bench bench;
    Graph &graph = bench.graph;
    graph.addCodelets("codelets.cpp", FLAGS);
    const Tensor x = bench.tensor(INT, {4}, {2, 3, 5, 7}), y = bench.tensor(INT, {2}, {0, 0});
    const ComputeSet set = graph.addComputeSet();
    for (unsigned i = 0; i < 2; ++i) {
      const VertexRef vertex = graph.addVertex(
          set, "Careless",
          {{"x", x}, {"y", y[i]}, {"lapse", &lapse - lapses}, {"place", lapse.places[i]}});
      graph.setTileMapping(vertex, 0);
      graph.setPerfEstimate(vertex, 10);
    }
    bench.program.add(Execute(set));
    bench.expect(x, lapse.x);
    bench.expect(y, lapse.y);
    const std::string text = said([&] { bench.run(); });
    require(text.find("warning[codelet-failed]") == 0 && text.find(lapse.words) != text.npos &&
                text.find("warning", 1) == text.npos,
            text);
    throws(lapse.words, [&] { bench.run({{"ipusim.strict", "true"}}); });
  }
}

CASE(large_fields_are_fenced_ever_less_often) {
  Bench bench;
  Graph &graph = bench.graph;
  graph.addCodelets("codelets.cpp", FLAGS);
  Values numbers(4001);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor all = bench.tensor(INT, {4001}, numbers), last = bench.tensor(INT, {}, {0});
  graph.setTileMapping(all, 0);
  const ComputeSet set = graph.addComputeSet();
  const VertexRef vertex =
      graph.addVertex(set, "Tally", {{"all", all.slice(0, 4000)}, {"last", last}, {"when", 50}});
  graph.setTileMapping(vertex, 0);
  bench.program.add(Repeat(100, Execute(set)));
  for (unsigned i = 0; i < 100; ++i)
    numbers[i] = 2 * i + 1;
  // Run 50 is not fenced, so its stray write lands, as it would on a device.
  numbers[4000] = 1;
  bench.expect(all, numbers);
  bench.expect(last, {199});
  bench.run();
  throws("past the end of `all`", [&] { bench.run({{"ipusim.strict", "true"}}); });
  for (unsigned when : {15, 64}) {
    graph.setInitialValue(vertex["when"], when);
    throws("past the end of `all`", [&] { bench.run(); });
  }
}

CASE(long_longs_move_and_reach_codelets) {
  using Words = std::vector<std::uint64_t>;
  Bench bench;
  Graph &graph = bench.graph;
  graph.addCodelets("codelets.cpp", FLAGS);
  const std::uint64_t big = 0xF123456789ABCDEF;
  const Tensor x = graph.addVariable(UNSIGNED_LONGLONG, {3, 2}, "x"),
               wide = graph.addVariable(UNSIGNED_LONGLONG, {2, 40}, "wide");
  const Tensor sums = graph.addVariable(UNSIGNED_LONGLONG, {2}, VariableMappingMethod::LINEAR);
  poputil::mapTensorLinearly(graph, x, 1, 1);
  graph.setTileMapping(concat(wide[0], wide[1].slice(0, 3)), 1);
  graph.setTileMapping(wide[1].slice(3, 40), 2);
  const Tensor ones = graph.addConstant(UNSIGNED_LONGLONG, {1, 1}, 1ull << 40),
               copy = graph.clone(wide[1].slice(2, 6));
  graph.setTileMapping(ones, 4);
  const ComputeSet set = graph.addComputeSet();
  graph.setTileMapping(graph.addVertex(set, "Mix",
                                       {{"rows", concat(x.transpose(), ones.broadcast(2, 0), 1)},
                                        {"offset", -(1ll << 33)},
                                        {"sums", sums}}),
                       3);
  const RemoteBuffer buffer = graph.addRemoteBuffer("far", UNSIGNED_LONGLONG, 2);
  popops::fill(graph, wide, bench.program, big);
  bench.program.add(Sequence{Copy(graph.addHostToDeviceFIFO("in", UNSIGNED_LONGLONG, 6), x),
                             Execute(set), Copy(sums, buffer),
                             Copy(buffer, wide[1].slice(2, 4).reverse(0)),
                             Copy(wide[1].slice(2, 6), copy),
                             PrintTensor("x", x[0].reinterpret(LONGLONG)), PrintTensor("x", x[0])});
  graph.createHostRead("copy", copy);
  Engine engine(graph, bench.program);
  Words given{big, 1, 1ull << 32, 2, 0xFFFFFFFF, 3}, found(4);
  std::ostringstream printed;
  engine.setPrintTensorStream(printed);
  engine.connectStream("in", given.data());
  engine.loadAndRun(bench.device);
  engine.readTensor("copy", found.data(), found.data() + 4);
  const std::uint64_t rest = (1ull << 40) - (1ull << 33);
  CHECK(found == Words{6 + rest, big + (1ull << 32) + 0xFFFFFFFF + rest, big, big});
  CHECK(printed.str() ==
        "x: [" + std::to_string(std::int64_t(big)) + " 1]\nx: [" + std::to_string(big) + " 1]\n");
  throws<unsupported>("ops on the type `unsigned long long`",
                      [&] { popops::add(graph, x, x, bench.program); });
  throws<control_program_error>("cannot copy", [&] {
    Copy(sums, bench.tensor(UNSIGNED_INT, {2}, {0, 0}));
  });
}

CASE(vertices_may_share_a_buffer_only_in_place) {
  Bench bench;
  Graph &graph = bench.graph;
  graph.addCodelets("codelets.cpp", FLAGS);
  const Tensor x = bench.tensor(INT, {3}, {1, 2, 3});
  const ComputeSet set = graph.addComputeSet();
  VertexRef last;
  for (unsigned place : {0, 2}) {
    last = graph.addVertex(set, "Put", {{"all", x}, {"place", place}});
    graph.setTileMapping(last, 0);
  }
  bench.program.add(Execute(set));
  bench.expect(x, {11, 2, 13});
  bench.run();
  graph.connect(last["all"], x.reverse(0));
  throws("cannot do so in place", [&] { bench.run(); });
  graph.connect(last["all"], x);
  graph.setTileMapping(last, 1);
  throws("write-conflict", [&] { bench.run(); });
}

CASE(copies_share_an_exchange_but_keep_their_order) {
  Bench bench;
  Values values(64);
  std::iota(values.begin(), values.end(), 0);
  const Tensor x = bench.tensor(INT, {64}, values), y = bench.tensor(INT, {64}, values);
  Sequence singly;
  for (unsigned i = 0; i < 64; ++i)
    singly.add(Copy(x[63 - i], y[i]));
  const auto cycles = [&](const Program &program) {
    Engine engine(bench.graph, program);
    engine.loadAndRun(bench.device);
    return engine.getTimeStamp().cycles;
  };
  CHECK(cycles(singly) < 2 * cycles(Copy(x.reverse(0), y)));
  for (unsigned round = 0; round < 200; ++round) {
    const unsigned from = pick(60), to = pick(60), size = 1 + pick(4);
    const Type type = pick(4) ? INT : FLOAT;
    bench.program.add(Copy(x.slice(from, from + size).reinterpret(type),
                           x.slice(to, to + size).reinterpret(type)));
    std::memmove(&values[to], &values[from], size * sizeof(double));
  }
  bench.expect(x, values);
  bench.run();
}

CASE(control_follows_its_predicates) {
  Bench bench;
  Graph &graph = bench.graph;
  const Tensor count = bench.tensor(INT, {}, {0}), trail = bench.tensor(INT, {}, {0});
  const auto digit = [&](int value) {
    Sequence steps;
    popops::mapInPlace(graph, popops::expr::_1 * 10 + value, {trail}, steps);
    return steps;
  };
  Sequence test, done;
  popops::addInPlace(graph, count, 1, test);
  const Tensor isLow = popops::lt(graph, count, 3, test);
  done.add(test);
  const Tensor isHigh = popops::gt(graph, count, 4, done);
  const Function three = graph.addFunction(digit(3));
  bench.program =
      Sequence(RepeatWhileTrue(test, isLow, digit(1)), RepeatWhileFalse(done, isHigh, digit(2)));
  const Sequence snapshot = bench.program;
  bench.program.add(If(isHigh, Call(three), digit(9)));
  bench.program.add(Switch(count, {{4, digit(9)}, {5, digit(4)}}, digit(9)));
  bench.program.add(Switch(count, digit(5)).add(0, digit(9)));
  for (unsigned depth = 0; depth < 1000; ++depth)
    bench.program = Sequence{bench.program, Sequence()};
  bench.program.add(
      Sequence{Call(three), Sync(SyncType::INTERNAL), WriteUndef(isLow), Repeat(0, digit(9))});
  bench.expect(trail, {1123453});
  bench.run();
  Engine engine(graph, Sequence{snapshot, AbortOnCondition(isHigh, "too high", {})});
  throws<application_runtime_error>("too high", [&] { engine.loadAndRun(bench.device); });
  near(Bench::read(engine, "0", INT, 1), {112});
}

struct Counter : StreamCallback {
  Result prefetch(void *) override { return Result::NotAvailable; }
  void fetch(void *data) override { std::fill_n(static_cast<int *>(data), 2, next); }
  void complete() override { next += 100; }
  int next = 100;
};

CASE(an_engine_keeps_its_state_and_serves_streams) {
  Bench bench;
  Graph &graph = bench.graph;
  const Tensor x = bench.tensor(INT, {2}, {0, 0}), total = bench.tensor(INT, {2}, {5, 5});
  const DataStream in = graph.addHostToDeviceFIFO("in", INT, 2),
                   out = graph.addDeviceToHostFIFO("out", INT, 2);
  const HostFunction swap = graph.addHostFunction("swap", {{INT, 2}}, {{INT, 1}, {INT, 1}});
  Sequence add{Copy(in, x)};
  popops::addInPlace(graph, total, x, add);
  graph.createHostWrite("total", total);
  graph.createHostRead("total", total);
  std::stringstream saved;
  compileGraph(graph, {Repeat(3, add), Copy(total, out), Call(swap, {total}, {total[1], total[0]})})
      .serialize(saved);
  throws<file_load_error>("whole", [&] {
    Executable::deserialize(std::stringstream(saved.str().substr(0, saved.str().size() - 9)));
  });
  Engine engine(Executable::deserialize(saved));
  const auto totals = [&] { return Bench::read(engine, "total", INT, 2); };
  throws("call `load`", [&] { engine.run(); });
  engine.load(bench.device);
  throws<stream_connection_error>("`in` is not connected", [&] { engine.run(); });
  int ring[] = {1, 2, 10, 20}, results[4] = {};
  throws<stream_connection_error>("takes 8 bytes",
                                  [&] { engine.connectStream("in", ring, ring + 1); });
  engine.connectStream("in", ring, ring + 4);
  engine.connectStream(out, results, results + 4);
  engine.run(0);
  engine.run(1);
  engine.connectStreamToCallback("in", std::unique_ptr<Counter>(new Counter));
  engine.run(0);
  engine.run(1);
  near(Values(results, results + 4), {17, 29, 617, 629});
  engine.connectHostFunction(
      "swap", 0, [](ArrayRef<const void *> inputs, ArrayRef<void *> outputs) {
        for (unsigned i = 0; i < 2; ++i)
          *static_cast<int *>(outputs[i]) = static_cast<const int *>(inputs[0])[i];
      });
  engine.writeTensor("total", ring, ring + 2);
  engine.run(2);
  near(totals(), {2, 1});
  engine.connectStreamToCallback("in", [](void *) { throw std::out_of_range("no more"); });
  throws<std::out_of_range>("no more", [&] { engine.run(); });
  engine.connectStreamToCallback("in", [&](void *) { totals(); });
  throws("while it runs", [&] { engine.run(); });
  engine.load(bench.device);
  near(totals(), {5, 5});
  throws("there is no program 3", [&] { engine.run(3); });
}

CASE(replicas_take_their_own_entries) {
  Bench bench(4, 2);
  Graph &graph = bench.graph;
  const Tensor x = bench.tensor(UNSIGNED_INT, {2}, {0, 0}),
               index = graph.addReplicationIndexConstant();
  graph.setTileMapping(index, 0);
  bench.program.add(Copy(graph.addHostToDeviceFIFO("each", UNSIGNED_INT, 1), x[0]));
  bench.program.add(Copy(
      graph.addHostToDeviceFIFO("all", UNSIGNED_INT, 1, ReplicatedStreamMode::BROADCAST), x[1]));
  graph.createHostRead("sum", popops::add(graph, x, index, bench.program));
  Engine engine(graph, bench.program);
  unsigned each[] = {10, 20}, all = 70;
  engine.connectStream("each", each);
  engine.connectStream("all", &all);
  engine.loadAndRun(bench.device);
  near(Bench::read(engine, "sum", UNSIGNED_INT, 4), {10, 70, 21, 71});
}

CASE(cycle_counts_agree_with_the_estimates) {
  Bench bench;
  Graph &graph = bench.graph;
  graph.addCodelets("codelets.cpp", FLAGS);
  const ComputeSet set = graph.addComputeSet("work");
  const VertexRef vertex =
      graph.addVertex(set, "WeightedRows", {{"total", bench.tensor(INT, {}, {0})}});
  graph.setTileMapping(vertex, 0);
  graph.setPerfEstimate(vertex, 1000000000);
  Sequence none, two{Block(Repeat(2, Execute(set)), "both")};
  graph.createHostRead("none", cycleCount(graph, none, 0, SyncType::INTERNAL));
  graph.createHostRead("two", cycleCount(graph, two, 1));
  Engine engine(graph, Sequence{none, two});
  engine.loadAndRun(bench.device);
  std::uint64_t empty, full;
  engine.readTensor("none", &empty, &empty + 1);
  engine.readTensor("two", &full, &full + 1);
  // A lone worker issues once in six cycles.
  CHECK(empty > 0 && full - empty == 2 * 6 * 1000000000ull);
  const auto blocks = engine.getReport().execution().blocks(0);
  CHECK(blocks.size() == 1 && blocks[0].program()->name() == "both" &&
        blocks[0].cyclesTo() - blocks[0].cyclesFrom() == full - empty);
  CHECK(engine.getTimeStamp().cycles > blocks[0].cyclesTo());
}

CASE(a_block_is_timed_by_the_chip_that_runs_it) {
  const Device device = model(4, 2);
  Graph graph(device);
  graph.addCodelets("codelets.cpp", FLAGS);
  const std::uint64_t estimates[] = {5000, 300};
  Sequence program;
  for (unsigned ipu : {0, 1}) {
    const Tensor total = graph.addVariable(INT, {}, "total");
    const ComputeSet set = graph.addComputeSet("work");
    const VertexRef vertex = graph.addVertex(set, "WeightedRows", {{"total", total}});
    graph.setTileMapping(total, 4 * ipu);
    graph.setTileMapping(vertex, 4 * ipu);
    graph.setPerfEstimate(vertex, estimates[ipu]);
    program.add(Block(Execute(set), "stage" + std::to_string(ipu)));
  }
  Engine engine(graph, program);
  engine.loadAndRun(device);
  for (unsigned ipu : {0, 1}) {
    const auto blocks = engine.getReport().execution().blocks(4 * ipu + 3);
    CHECK(blocks.size() == 1 && blocks[0].program()->name() == "stage" + std::to_string(ipu));
    CHECK(blocks[0].cyclesTo() - blocks[0].cyclesFrom() == 6 * estimates[ipu]);
  }
}

CASE(rounding_changes_where_the_program_says) {
  Bench bench;
  Graph &graph = bench.graph;
  // A quarter of the way from 1 to the next half.
  const Tensor x = bench.tensor(FLOAT, {4000}, Values(4000, 1 + 1 / 4096.0)),
               huge = bench.tensor(FLOAT, {1}, {1e6});
  bench.expect(popops::cast(graph, x, HALF, bench.program), Values(4000, 1));
  bench.expect(popops::cast(graph, huge, HALF, bench.program), {65504});
  setFloatingPointBehaviour(graph, bench.program, {false, false, false, true, true});
  graph.createHostRead("rounded", popops::cast(graph, concat(huge, x), HALF, bench.program));
  Engine engine = bench.run();
  const Values rounded = Bench::read(engine, "rounded", HALF, 4001);
  const long ups = std::count(rounded.begin(), rounded.end(), 1 + 1 / 1024.0);
  CHECK(std::isnan(rounded[0]) && ups > 880 && ups < 1120);
}

CASE(halves_convert_to_the_nearest) {
  for (unsigned bits = 0; bits < 0x7BFF; ++bits) {
    const std::uint16_t pair[] = {std::uint16_t(bits), std::uint16_t(bits + 1)};
    float ends[2];
    copyDeviceHalfToFloat(Target(), pair, ends, 2);
    const float middle = (ends[0] + ends[1]) / 2, tried[] = {-ends[0], std::nextafter(middle, 0.f),
                                                             middle, std::nextafter(middle, 1e9f)};
    std::uint16_t found[4];
    copyFloatToDeviceHalf(Target(), tried, found, 4);
    CHECK(ends[0] ==
          std::ldexp(bits < 1024 ? bits : 1024 + bits % 1024, std::max(bits / 1024, 1u) - 25));
    CHECK(found[0] == (bits | 0x8000) && found[1] == bits && found[2] == bits + bits % 2 &&
          found[3] == bits + 1);
  }
}

CASE(tensors_print_as_in_poplar) {
  Bench bench;
  Values many(2000);
  std::iota(many.begin(), many.end(), 0);
  const Tensor unwritten =
      bench.graph.addVariable(FLOAT, {2}, VariableMappingMethod::LINEAR, "unwritten");
  Engine engine(bench.graph,
                Sequence{PrintTensor("m", bench.tensor(HALF, {2, 2}, {5, 4.5, -4, 3.5})),
                         PrintTensor(bench.tensor(INT, {2000}, many)),
                         PrintTensor("m", unwritten, PrintTensorFmt(0, 0, 0, 2))});
  std::ostringstream text;
  engine.setPrintTensorStream(text);
  engine.loadAndRun(bench.device);
  require(text.str() == "m: [\n [ 5.0000000  4.5000000]\n [-4.0000000  3.5000000]\n]\n[0 1 2 ... "
                        "1997 1998 1999]\nm: [0.0 0.0]\n",
          text.str());
  throws("reads `unwritten[0]`", [&] {
    Engine(bench.graph, PrintTensor(unwritten), {{"ipusim.strict", "true"}});
  });
}

CASE(mistakes_throw_where_they_are_made) {
  Bench bench, other;
  Graph &graph = bench.graph;
  const Tensor x = bench.tensor(FLOAT, {2, 3}, draw(6)),
               foreign = other.tensor(FLOAT, {2, 3}, draw(6));
  throws<index_error>("cannot take index 2 of `x`, which is float [2, 3]", [&] { x[2]; });
  throws<index_error>("slice 2 to 4", [&] { x.slice(2, 4, 1); });
  throws("shape [4]", [&] { x.reshape({4}); });
  throws("cannot join", [&] { concat(x, x.transpose()); });
  throws("is empty", [&] { Tensor().rank(); });
  throws("another graph", [&] { popops::add(graph, x, foreign, bench.program); });
  throws("another graph", [&] { Engine(graph, PrintTensor(foreign)); });
  throws<control_program_error>("cannot copy", [&] { Copy(x, x[0]); });
  throws<poputil::poplibs_error>("core.cpp:",
                                 [&] { popops::add(graph, x, x.transpose(), bench.program); });
  throws<unsupported>("`quarter`", [&] { graph.addVariable(QUARTER, {1}); });
  throws("`popcount` takes 32-bit integers", [&] { popops::popcount(graph, x, bench.program); });
  throws<invalid_machine_model>("tiles_per_ipu", [&] { model(0); });
  throws<invalid_machine_model>("ipu9", [&] { IPUModel("ipu9"); });
  throws<invalid_option>("true or false", [&] { bench.run({{"debug.allowOutOfMemory", "yes"}}); });
  CHECK(DeviceManager().getDevices(TargetType::IPU, 3).empty());
  bench.expect(x.slice(0, 0), {});
  const Tensor large = graph.addVariable(FLOAT, {200000}, "large");
  graph.setTileMapping(large, 1);
  graph.createHostWrite("large", large);
  throws<graph_memory_allocation_error>("tile 1", [&] { bench.run(); });
  bench.run({{"debug.allowOutOfMemory", "true"}});
}

CASE(the_environment_may_choose_the_default_model) {
  CHECK(IPUModel().tilesPerIPU == 1472);
  setenv("IPUSIM_MODEL", "ipu1", true);
  CHECK(IPUModel().createDevice().getTarget().getBytesPerTile() == 256 * 1024);
  CHECK(IPUModel("ipu2").tilesPerIPU == 1472);
}

CASE(a_cpu_device_is_one_large_tile) {
  const Device device = Device::createCPUDevice();
  Graph graph(device);
  const Tensor x = graph.addConstant(FLOAT, {1000000}, 2);
  graph.setTileMapping(x, 0);
  Sequence program;
  graph.createHostRead("y", popops::square(graph, x, program)[999999]);
  Engine engine(graph, program);
  engine.loadAndRun(device);
  CHECK(device.getTarget().getNumTiles() == 1 && device.getTarget().getNumWorkerContexts() == 1);
  near(Bench::read(engine, "y", FLOAT, 1), {4});
}

CASE(remote_buffers) {
  Bench bench;
  Graph &graph = bench.graph;
  const RemoteBuffer table = graph.addRemoteBuffer("table", INT, 2, 1000),
                     single = graph.addRemoteBuffer("single", INT, 4);
  const Tensor x = bench.tensor(INT, {2, 2}, {1, 2, 3, 4}),
               rows = bench.tensor(UNSIGNED_INT, {2}, {999, 5});
  bench.program = {Copy(x[0], table, rows.slice(1, 2)), Copy(table, x, rows), Copy(x, single)};
  Engine engine(graph, bench.program);
  engine.load(bench.device);
  std::vector<int> values{7, 8, 0, 0};
  engine.copyToRemoteBuffer(values.data(), "table", 999);
  engine.run();
  engine.copyFromRemoteBuffer("single", values.data(), 0);
  CHECK(values == std::vector<int>{7, 8, 1, 2});
  throws("1000", [&] { engine.copyFromRemoteBuffer("table", values.data(), 1000); });
}

// What follows is checked from outside, by what it prints and leaves.

static void scale(const char *codelets, const char *flags,
                  const std::function<void(Engine &)> &finish) {
  const Device device = DeviceManager::createDeviceManager().getDevices(TargetType::IPU, 1).at(0);
  Graph graph(device);
  graph.addCodelets(codelets, flags);
  const Tensor x = graph.addVariable(FLOAT, {2}, VariableMappingMethod::LINEAR, "x");
  const ComputeSet set = graph.addComputeSet("my scaling");
  for (unsigned i = 0; i < 2; ++i) {
    const VertexRef vertex = graph.addVertex(
        set, "Scale<float>", {{"x", x.slice(i, i + 1)}, {"y", x.slice(i, i + 1)}, {"offset", 1}});
    graph.setInitialValue(vertex["factor"], 1);
    graph.setTileMapping(vertex, 0);
  }
  Engine engine(graph, Sequence{Execute(set), PrintTensor("x", x)}, {{"target.saveArchive", "a"}});
  Engine(graph, Sequence(), {{"target.saveArchive", "a"}});
  engine.load(device);
  engine.run();
  engine.run();
  std::cout << device.getTarget().getNumTiles() << " tiles" << std::endl;
  finish(engine);
}

CASE(outside_summary) {
  scale("codelets.cpp", FLAGS, [](Engine &engine) {
    engine.printProfileSummary(std::cout, {{"showExecutionSteps", "true"}});
  });
}
CASE(outside_exit) {
  scale("codelets.cpp", FLAGS, [](Engine &) { std::exit(0); });
}
CASE(outside_abort) {
  scale("codelets.cpp", FLAGS, [](Engine &) { std::abort(); });
}
CASE(outside_package) {
  scale("packed.gp", "", [](Engine &) {});
}

int main(int count, char **arguments) { return runCase(count, arguments); }
