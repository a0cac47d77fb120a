// PopLibs, against plain loops in double precision.
#include "check.hpp"

#include <gcl/Collectives.hpp>
#include <poplin/MatMul.hpp>
#include <poplin/MultiConvolution.hpp>
#include <poplin/Norms.hpp>
#include <popnn/Loss.hpp>
#include <popnn/NonLinearity.hpp>
#include <popnn/Pooling.hpp>
#include <popops/AllTrue.hpp>
#include <popops/Cast.hpp>
#include <popops/DynamicSlice.hpp>
#include <popops/ElementWise.hpp>
#include <popops/Encoding.hpp>
#include <popops/Loop.hpp>
#include <popops/Pad.hpp>
#include <popops/Reduce.hpp>
#include <popops/ScaledAdd.hpp>
#include <popops/Sort.hpp>
#include <popops/TopK.hpp>
#include <popops/Zero.hpp>
#include <poprand/RandomGen.hpp>
#include <poputil/Util.hpp>

using popops::Operation;

static Values tabulate(std::size_t count, const std::function<double(std::size_t)> &at) {
  Values values;
  while (values.size() < count)
    values.push_back(at(values.size()));
  return values;
}

CASE(elementwise_ops) {
  Bench bench;
  Graph &graph = bench.graph;
  Sequence &program = bench.program;
  const Values a = draw(21, -7, 7), b = draw(7, 1, 16);
  const Tensor x = bench.tensor(FLOAT, {3, 7}, a), y = bench.tensor(FLOAT, {7}, b);
#define SAME(tensor, value)                                                                        \
  bench.expect(tensor,                                                                             \
               tabulate(21,                                                                        \
                        [&](std::size_t i) -> double {                                             \
                          const double u = a[i], v = b[i % 7];                                     \
                          return (void)v, value;                                                   \
                        }),                                                                        \
               1e-5)
  SAME(popops::sub(graph, x, y, program), u - v);
  SAME(popops::div(graph, 2, popops::add(graph, x, 3.5f, program), program), 2 / (u + 3.5));
  SAME(popops::gteq(graph, x, y, program), u >= v);
  SAME(popops::select(graph, x, y, popops::lt(graph, x, 0, program), program), u < 0 ? u : v);
  SAME(popops::asin(graph, x, program), std::asin(u));
  SAME(popops::tan(graph, x, program), std::tan(u));
  SAME(popops::cbrt(graph, x, program), std::cbrt(u));
  SAME(popops::exp2(graph, x, program), std::exp2(u));
  SAME(popops::varianceToInvStdDev(graph, popops::square(graph, x, program), 0.5, program, FLOAT),
       1 / std::sqrt(u * u + 0.5));
  using namespace popops::expr;
  SAME(popops::map(graph, Trunc(_1 * -5) - -_2, {x, y}, program), std::trunc(u * -5) + v);
  SAME(popops::map(graph, Cast(Clamp(_1 * Const(8), -2, 3), INT) % 2, {x}, program),
       int(std::min(std::max(u * 8, -2.), 3.)) % 2);
  SAME(popops::map(graph, Select(1.5f, _1, !(_1 > 0 && _2 != 1)), {x, y}, program),
       u > 0 && v != 1 ? u : 1.5);
  // Written out in full, this would have 2^40 terms.
  Any halved = _1;
  for (unsigned depth = 0; depth < 40; ++depth)
    halved = (halved + halved) * 0.5f;
  SAME(popops::map(graph, halved, {x}, program), u);
  const Tensor z = poputil::duplicate(graph, x, program), two = bench.tensor(FLOAT, {}, {2});
  popops::mulInPlace(graph, z, y, program);
  popops::scaledAddTo(graph, z, x, 3.f, program);
  popops::scaledSubtractFrom(graph, z, x, two, program);
  popops::scaledAddTo(graph, z, 0.5f, popops::cast(graph, x, HALF, program), 4.f, program);
  SAME(z, 0.5 * (u * v + u) + 4 * u);
  const Tensor filled = bench.tensor(UNSIGNED_INT, {4}, {1, 2, 3, 4});
  const ComputeSet set = graph.addComputeSet();
  popops::fill(graph, filled.slice(0, 2), program, -1);
  program.add(Execute(set));
  popops::zero(graph, filled, {{1, 3}}, 0, set);
  bench.expect(filled, {4294967295, 0, 0, 4});
  bench.expect(popops::allTrue(graph, popops::isFinite(graph, x, program), program), {1});
  bench.expect(popops::hasNaN(graph, popops::sqrt(graph, x, program), program), {1});
  bench.run();
}

CASE(reductions) {
  Bench bench;
  Graph &graph = bench.graph;
  const Values a = draw(5 * 37);
  const Tensor x = bench.tensor(HALF, {5, 37}, a), scale = bench.tensor(FLOAT, {}, {0.5});
  const auto rows = [&](double start, const std::function<double(double, double)> &with) {
    return tabulate(5, [&](std::size_t row) {
      return std::accumulate(&a[row * 37], &a[row * 37] + 37, start, with);
    });
  };
  const Values sums = rows(0, std::plus<double>()),
               peaks = rows(-9, [](double u, double v) { return std::max(u, v); });
  bench.expect(popops::reduce(graph, x, {1}, Operation::MAX, bench.program), peaks);
  const Tensor updated = bench.tensor(FLOAT, {5, 1}, Values(5, 1));
  popops::reduceWithOutput(graph, x, updated, {1}, {Operation::SQUARE_ADD, true, scale},
                           bench.program, "squares", {{"accumType.inVertex", "float"}});
  bench.expect(updated, rows(1, [](double sum, double v) { return sum + v * v / 2; }), 1e-6);
  bench.expect(popops::reduce(graph, bench.tensor(UNSIGNED_INT, {2}, {3e9, 1e9}), {0},
                              Operation::ADD, bench.program),
               {4e9});

  std::vector<Tensor> many;
  popops::reduceMany(
      graph, {{x, {1}, Operation::ADD, FLOAT}, {x.transpose(), {0}, Operation::MAX, "peaks"}}, many,
      bench.program);
  bench.expect(many.at(0), sums);
  bench.expect(many.at(1), peaks);

  std::vector<ComputeSet> sets;
  bench.expect(popops::reduce(graph, x, FLOAT, {1}, Operation::ADD, sets), sums);
  bench.expect(popops::reduce(graph, x, {1}, Operation::MAX, sets), peaks);
  throws("no dimension 2",
         [&] { popops::reduceWithOutput(graph, x, updated, {2}, Operation::ADD, sets); });
  for (ComputeSet set : sets)
    bench.program.add(Execute(set));
  bench.run();
}

CASE(slices_and_loops) {
  Bench bench;
  Graph &graph = bench.graph;
  Sequence &program = bench.program;
  const Tensor table = popops::createSliceableTensor(graph, INT, {4, 3}, {0}, {1}, 0, "table"),
               offsets = bench.tensor(UNSIGNED_INT, {2}, {1, 2});
  popops::iota(graph, table, -1, program);
  bench.expect(popops::dynamicSlice(graph, table, offsets, {1, 0}, {2, 2}, program), {6, 7, 9, 10});
  bench.expect(popops::multiSlice(graph, table, offsets.expand({1}), {1}, {1}, program, {}, {}),
               {0, 3, 6, 9, 1, 4, 7, 10});
  popops::dynamicUpdate(graph, table, bench.tensor(INT, {2, 1}, {50, 60}), offsets, {0, 1}, {2, 1},
                        program);
  bench.expect(table, {-1, 0, 1, 2, 3, 50, 5, 6, 60, 8, 9, 10});
  const Tensor sums = bench.tensor(FLOAT, {3, 2}, Values(6, 1));
  popops::multiUpdateAdd(graph, sums, bench.tensor(FLOAT, {2, 1, 2}, {1, 2, 3, 4}),
                         offsets.expand({1}), bench.tensor(HALF, {}, {2}), {0}, {1}, program, {},
                         {});
  bench.expect(sums, {1, 1, 3, 5, 7, 9});

  const Tensor row = bench.tensor(INT, {3}, {1, 2, 3}),
               total = bench.tensor(UNSIGNED_INT, {1}, {0}),
               count = bench.tensor(UNSIGNED_INT, {1}, {0});
  bench.expect(popops::pad(graph, row, 2, -1, 0, 7), {7, 7, 1, 2});
  bench.expect(popops::pad(row, 2, 1, 0, popops::padding::Type::REFLECT), {3, 2, 1, 2, 3, 2});
  const auto addTo = [&](const Tensor &term) {
    Sequence body;
    popops::addInPlace(graph, total, term, body);
    return body;
  };
  program.add(popops::countedLoop(graph, 100, 350, 100, addTo));
  program.add(popops::countedForLoop(graph, count, 8, offsets[1], -2, addTo(count)));
  bench.expect(total, {100 + 200 + 300 + 8 + 6 + 4});
  bench.run();
}

CASE(bits_and_updates) {
  Bench bench;
  Graph &graph = bench.graph;
  Sequence &program = bench.program;
  const Tensor x = bench.tensor(INT, {2}, {-8, 5}), rows = bench.tensor(FLOAT, {3, 1}, {1, 9, 3});
  bench.expect(popops::shiftLeft(graph, x, 2, program), {-32, 20});
  bench.expect(popops::shiftRight(graph, x, 1, program), {0x7FFFFFFC, 2});
  bench.expect(popops::shiftRightSignExtend(graph, x, 1, program), {-4, 2});
  bench.expect(popops::map(graph, ~(popops::expr::_1 & 12) | 1, {x}, program), {-9, -5});
  const Values words = tabulate(70, [](std::size_t i) {
    return int(i < 2 ? -i : (pick(1 << 16) << 16 | pick(1 << 16)) >> i % 32);
  });
  const Tensor many = bench.tensor(INT, {70}, words);
  bench.expect(popops::popcount(graph, many, program),
               tabulate(70, [&](std::size_t i) { return __builtin_popcount(int(words[i])); }));
  bench.expect(
      popops::countLeadingZeros(graph, many.reinterpret(UNSIGNED_INT), program),
      tabulate(70, [&](std::size_t i) { return words[i] ? __builtin_clz(int(words[i])) : 32; }));
  const Tensor offsets = bench.tensor(UNSIGNED_INT, {2, 1}, {2, 1}),
               news = bench.tensor(FLOAT, {2, 1, 1}, {5, 6});
  const Tensor replaced = poputil::duplicate(graph, rows, program);
  popops::multiUpdate(graph, replaced, news, offsets, {0}, {1}, program, {}, {});
  popops::multiUpdateMax(graph, rows, news, offsets, {0}, {1}, program, {}, {});
  bench.expect(replaced, {1, 6, 5});
  bench.expect(rows, {1, 9, 5});
  bench.run();
}

CASE(matrix_products) {
  Bench bench;
  Graph &graph = bench.graph;
  const std::size_t groups = 2, m = 5, k = 19, n = 7;
  const Values a = draw(groups * m * k), b = draw(groups * k * n);
  const Values product = tabulate(groups * m * n, [&](std::size_t i) {
    double sum = 0;
    for (std::size_t j = 0; j < k; ++j)
      sum += a[i / n * k + j] * b[(i / (m * n) * k + j) * n + i % n];
    return sum;
  });
  poplin::matmul::PlanningCache cache;
  const Tensor x = poplin::createMatMulGroupedInputLHS(graph, HALF, FLOAT, {groups, m, k},
                                                       {groups, k, n}, "x", {}, &cache);
  const Tensor y =
      poplin::createMatMulGroupedInputRHS(graph, HALF, FLOAT, {groups, m, k}, {groups, k, n}, "y");
  graph.setInitialValue(x, a);
  graph.setInitialValue(y, b);
  const Tensor wide = poplin::matMulGrouped(graph, x, y, bench.program, FLOAT);
  CHECK(wide.elementType() == FLOAT &&
        poputil::intervalSequenceNumElements(graph.getTileMapping(wide)) == product.size());
  bench.expect(wide, product);
  const Tensor first = poplin::matMul(
      graph, x[0], y[0], bench.program, "first",
      {{"availableMemoryProportion", "0.3"}, {"fullyConnectedPass", "INFERENCE_FWD"}});
  poplin::matMulAcc(graph, first, -3.f, x[0], y[0], bench.program);
  bench.expect(first, tabulate(m * n, [&](std::size_t i) { return -2 * product[i]; }), 4e-3);
  throws("rank 2", [&] { poplin::matMul(graph, x, y, bench.program); });
  bench.run();
}

// Where each place of a transformed dimension comes from, or -1 for a zero.
static std::vector<long> sources(std::size_t size, const poplin::ConvParams::InputTransform &own,
                                 unsigned dim) {
  std::vector<long> places(own.paddingLower[dim], -1);
  for (std::size_t i = own.truncationLower[dim]; i + own.truncationUpper[dim] < size; ++i) {
    places.insert(places.end(), i > own.truncationLower[dim] ? own.dilation[dim] - 1 : 0, -1);
    places.push_back(i);
  }
  places.insert(places.end(), own.paddingUpper[dim], -1);
  return own.flip[dim] ? std::vector<long>(places.rbegin(), places.rend()) : places;
}

// Gives the indices of the input, the weight and the output of each product, in two dimensions.
static void eachProduct(const poplin::ConvParams &p,
                        const std::function<void(std::size_t, std::size_t, std::size_t)> &visit) {
  std::vector<Shape> taps[2];
  const Shape field = p.getOutputFieldShape();
  for (unsigned dim = 0; dim < 2; ++dim) {
    const auto in = sources(p.inputFieldShape[dim], p.inputTransform, dim),
               kernel = sources(p.kernelShape[dim], p.kernelTransform, dim);
    const auto &out = p.outputTransform;
    std::size_t to = out.paddingLower[dim];
    for (std::size_t at = out.truncationLower[dim];
         at + kernel.size() + out.truncationUpper[dim] <= in.size(); at += out.stride[dim], ++to)
      for (std::size_t j = 0; j < kernel.size(); ++j)
        if (in[at + j] >= 0 && kernel[j] >= 0)
          taps[dim].push_back({std::size_t(in[at + j]), std::size_t(kernel[j]), to});
    CHECK(to + out.paddingUpper[dim] == field[dim]);
  }
  const std::size_t ins = p.inputChannelsPerConvGroup, outs = p.outputChannelsPerConvGroup,
                    groups = p.numConvGroups;
  for (std::size_t i = 0; i < p.batchSize * groups * outs * ins; ++i)
    for (const Shape &y : taps[0])
      for (const Shape &x : taps[1])
        visit(((i / (outs * ins) * ins + i % ins) * p.inputFieldShape[0] + y[0]) *
                      p.inputFieldShape[1] +
                  x[0],
              (i % (groups * outs * ins) * p.kernelShape[0] + y[1]) * p.kernelShape[1] + x[1],
              (i / ins * field[0] + y[2]) * field[1] + x[2]);
}

CASE(convolutions) {
  Bench bench;
  Graph &graph = bench.graph;
  std::vector<poplin::multiconv::ConvolutionArgs> all;
  std::vector<Values> wanted;
  for (unsigned round = 0; round < 10; ++round) {
    const auto two = [](unsigned least) {
      return std::vector<unsigned>{least + pick(2), least + pick(2)};
    };
    const bool hasGradient = round % 2;
    poplin::ConvParams params(FLOAT, 1 + pick(2), {13, 12}, {3 + pick(2), 3}, 1 + pick(3),
                              1 + pick(3), 1 + pick(2));
    params.inputTransform = {two(0), two(0), two(1),
                             two(0), two(0), {!hasGradient && pick(2), false}};
    params.kernelTransform = {two(0), two(0), two(1),
                              two(0), two(0), {bool(pick(2)), bool(pick(2))}};
    params.outputTransform = {two(0), two(0), two(1), two(0), two(0)};
    const Tensor x = poplin::createInput(graph, params, "x"),
                 w = poplin::createWeights(graph, params, "w");
    const Values a = draw(x.numElements()), b = draw(w.numElements());
    graph.setInitialValue(x, a);
    graph.setInitialValue(w, b);
    const Tensor y = poplin::convolution(graph, x, w, params, false, bench.program);
    const Values d = draw(y.numElements());
    Values forward(d.size()), back(a.size()), updated = b;
    eachProduct(params, [&](std::size_t in, std::size_t weight, std::size_t out) {
      forward[out] += a[in] * b[weight];
      back[in] += d[out] * b[weight];
      updated[weight] -= 0.5 * d[out] * a[in];
    });
    bench.expect(y, forward, 1e-5);
    const Tensor dy = bench.tensor(FLOAT, y.shape(), d),
                 trained = poputil::duplicate(graph, w, bench.program);
    poplin::convolutionWeightUpdate(graph, dy, trained, x, params, -0.5f, bench.program);
    bench.expect(trained, updated, 1e-5);
    if (hasGradient)
      bench.expect(
          poplin::convolution(graph, dy, w, poplin::getGradientParams(params), true, bench.program),
          back, 1e-5);
    if (round < 3) {
      all.push_back({x, w, params, {}});
      wanted.push_back(forward);
    }
  }
  const std::vector<Tensor> together =
      poplin::multiconv::convolution(graph, all, false, bench.program);
  for (unsigned i = 0; i < 3; ++i)
    bench.expect(together.at(i), wanted[i], 1e-5);

  const poplin::ConvParams line(FLOAT, 1, {3}, {2}, 1, 1, 1);
  const Tensor x = poplin::multiconv::createInput(graph, {{line, {}, "x"}}, 0),
               dy = bench.tensor(FLOAT, {1, 1, 2}, {1, 10});
  graph.setInitialValue<float>(x, {1, 2, 3});
  bench.expect(
      poplin::multiconv::calculateWeightDeltas(graph, {{dy, x, line, {}}}, bench.program).at(0),
      {21, 32});
  const Tensor biases = poplin::createBiases(graph, dy),
               pooled = popnn::pooling::pool(
                   graph, {popnn::PoolingType::AVG, {3}, {2}, {1}, {1}, {-1}, 1, 1, FLOAT}, x,
                   bench.program);
  graph.setInitialValue(biases, 100);
  poplin::convolutionBiasUpdate(graph, dy, biases, 2.f, {}, bench.program);
  poplin::addBias(graph, pooled, biases, bench.program);
  bench.expect(pooled, {123, 123.5});
  bench.run();
}

// Each of `replicas` has a batch of 2, 3 channels and a field of 5, and they share statistics.
static void normalise(unsigned replicas, bool stable) {
  Bench bench(4, replicas);
  Graph &graph = bench.graph;
  Sequence &program = bench.program;
  const std::size_t size = replicas * 30, n = size / 3;
  const Values a = draw(size), d = draw(size), gamma{1, 2, 3};
  const auto means = [&](const std::function<double(std::size_t)> &term) {
    Values sums(3);
    for (std::size_t i = 0; i < size; ++i)
      sums[i / 5 % 3] += term(i) / n;
    return sums;
  };
  const auto everywhere = [&](const Values &own) {
    return tabulate(3 * replicas, [&](std::size_t i) { return own[i % 3]; });
  };
  const Values mean = means([&](std::size_t i) { return a[i]; }),
               variance = means([&](std::size_t i) { return std::pow(a[i] - mean[i / 5 % 3], 2); });
  const Values inverse = tabulate(
      3, [&](std::size_t c) { return 1 / std::sqrt((variance[c] + 0.125) * n / (n - 1)); });
  const Values white =
      tabulate(size, [&](std::size_t i) { return (a[i] - mean[i / 5 % 3]) * inverse[i / 5 % 3]; });
  const Values along = means([&](std::size_t i) { return white[i] * d[i]; }),
               plain = means([&](std::size_t i) { return d[i]; });

  const Tensor x = bench.tensor(FLOAT, {2, 3, 5}, Values(30)), dy = graph.clone(x);
  graph.createHostWrite("both", concat(x, dy));
  unsigned calls = 0;
  const auto sum = [&](Graph &graph, const std::vector<Tensor> &inputs, Sequence &program,
                       unsigned group, const DebugContext &context, const OptionFlags &) {
    ++calls;
    return gcl::allReduceCrossReplica(graph, inputs, gcl::CollectiveOperator::ADD, program,
                                      {gcl::CommGroupType::CONSECUTIVE, group}, context);
  };
  const auto statistics =
      poplin::distributedNormStatistics(graph, x, 0.125, program, true, sum, 2 * replicas, stable);
  const Tensor whitened =
      poplin::normWhiten(graph, x, statistics.first, statistics.second, program);
  const auto parameters = poplin::createNormParams(graph, x);
  graph.setInitialValue(parameters.first, gamma);
  graph.setInitialValue(parameters.second, 7);
  bench.expect(statistics.first, everywhere(mean), 1e-5);
  bench.expect(statistics.second, everywhere(inverse), 1e-5);
  bench.expect(poplin::normalise(graph, whitened, parameters.first, parameters.second, program),
               tabulate(size, [&](std::size_t i) { return white[i] * gamma[i / 5 % 3] + 7; }),
               1e-5);
  bench.expect(poplin::normGradients(graph, dy, parameters.first, program),
               tabulate(size, [&](std::size_t i) { return d[i] * gamma[i / 5 % 3]; }));
  bench.expect(poplin::distributedNormStatisticsGradients(graph, whitened, dy, statistics.second,
                                                          program, sum, 2 * replicas),
               tabulate(size,
                        [&](std::size_t i) {
                          return inverse[i / 5 % 3] *
                                 (d[i] - white[i] * along[i / 5 % 3] - plain[i / 5 % 3]);
                        }),
               1e-5);
  if (replicas == 1) {
    const auto deltas = poplin::normParamGradients(graph, whitened, dy, program);
    bench.expect(deltas.first, tabulate(3, [&](std::size_t c) { return along[c] * n; }), 1e-5);
    bench.expect(deltas.second, tabulate(3, [&](std::size_t c) { return plain[c] * n; }), 1e-5);
  }
  CHECK(calls == (replicas == 1 ? 0 : 2u + stable));
  const Values both =
      tabulate(2 * size, [&](std::size_t i) { return (i / 30 % 2 ? d : a)[i / 60 * 30 + i % 30]; });
  Engine engine(graph, program);
  engine.load(bench.device);
  engine.writeTensor("both", std::vector<float>(both.begin(), both.end()));
  engine.run();
  for (const auto &check : bench.checks)
    check(engine);
}

CASE(normalisations) {
  for (unsigned replicas : {1, 2})
    for (bool stable : {false, true})
      normalise(replicas, stable);
}

CASE(non_linearities_and_losses) {
  Bench bench;
  Graph &graph = bench.graph;
  using popnn::NonLinearityType;
  const Values a = draw(12);
  const Tensor x = bench.tensor(FLOAT, {12}, a), ones = bench.tensor(FLOAT, {12}, Values(12, 1));
  const std::map<NonLinearityType, double (*)(double)> functions{
      {NonLinearityType::SIGMOID, [](double v) { return 1 / (1 + std::exp(-v)); }},
      {NonLinearityType::TANH, [](double v) { return std::tanh(v); }},
      {NonLinearityType::SWISH, [](double v) { return v / (1 + std::exp(-v)); }},
      {NonLinearityType::GELU_ERF, [](double v) { return v * std::erfc(-v / std::sqrt(2)) / 2; }},
      {NonLinearityType::GELU,
       [](double v) {
         return v * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
       }},
  };
  for (const auto &f : functions) {
    const Tensor y = popnn::nonLinearity(graph, f.first, x, bench.program);
    const bool takesOutput =
        f.first == NonLinearityType::SIGMOID || f.first == NonLinearityType::TANH;
    bench.expect(y, tabulate(12, [&](std::size_t i) { return f.second(a[i]); }), 1e-5);
    bench.expect(
        popnn::nonLinearityInputGradient(graph, f.first, takesOutput ? y : x, ones, bench.program),
        tabulate(
            12,
            [&](std::size_t i) { return (f.second(a[i] + 1e-6) - f.second(a[i] - 1e-6)) / 2e-6; }),
        1e-5);
  }
  const Tensor scores = bench.tensor(FLOAT, {3, 2}, {0, std::log(3), std::log(4), 0, 0, 0}),
               labels = bench.tensor(UNSIGNED_INT, {3}, {1, 1, popops::MASKED_LABEL_CODE});
  const Tensor loss = bench.tensor(FLOAT, {3}, Values(3)), deltas = graph.clone(scores),
               correct = bench.tensor(UNSIGNED_INT, {1}, {10});
  float scaling = 0;
  const Tensor scaled =
      popnn::nonLinearity(graph, NonLinearityType::SOFTMAX_SCALED,
                          popops::cast(graph, scores, HALF, bench.program), scaling, bench.program);
  const Tensor halfLoss = graph.clone(HALF, loss), halfDeltas = graph.clone(scaled);
  bench.program.add(popnn::calcLoss(graph, scaled, labels, halfLoss, halfDeltas,
                                    bench.tensor(HALF, {}, {100}),
                                    bench.tensor(FLOAT, {}, {scaling}), popnn::CROSS_ENTROPY_LOSS));
  bench.expect(scaled, {15500, 46500, 49600, 12400, 31000, 31000}, 2e-3);
  bench.expect(halfLoss, {-std::log(0.75), -std::log(0.2), 0}, 2e-3);
  bench.expect(halfDeltas, {25, -25, 80, -80, 0, 0}, 3e-3);
  popnn::softmaxInPlace(graph, scores, bench.program);
  bench.program.add(
      popnn::calcLoss(graph, scores, labels, loss, deltas, correct, popnn::CROSS_ENTROPY_LOSS));
  bench.expect(loss, {-std::log(0.75), -std::log(0.2), 0}, 1e-5);
  bench.expect(deltas, {0.25, -0.25, 0.8, -0.8, 0, 0}, 1e-5);
  bench.expect(correct, {11});
  const auto best = popnn::maxAndArgMax(graph, scores, bench.program);
  bench.expect(best.first, {0.75, 0.8, 0.5}, 1e-5);
  bench.expect(best.second, {1, 0, 0});
  bench.run();
}

CASE(sorting) {
  Bench bench;
  Graph &graph = bench.graph;
  Sequence &program = bench.program;
  const Tensor x = bench.tensor(FLOAT, {2, 4}, {3, 9, -1, 4, 2, 0, 7, 5}),
               names = bench.tensor(INT, {2, 4}, {10, 11, 12, 13, 14, 15, 16, 17});
  bench.expect(popops::sort(graph, x, 1, program), {-1, 3, 4, 9, 0, 2, 5, 7});
  bench.expect(popops::sortKeyValue(graph, x, names, 0, program), {14, 15, 12, 13, 10, 11, 16, 17});
  using popops::SortOrder;
  const auto best = popops::topKWithPermutation(graph, program, x, {2, true, SortOrder::ASCENDING});
  bench.expect(best.first, {4, 9, 5, 7});
  bench.expect(best.second, {3, 1, 3, 2});
  bench.expect(popops::topKKeyValue(graph, program, x, names, {1, false, SortOrder::NONE}).second,
               {12, 15});
  popops::sortKeyValueInPlace(graph, x[0], names[0], 0, program);
  popops::sortInPlace(graph, x[1], 0, program);
  bench.expect(x, {-1, 3, 4, 9, 0, 2, 5, 7});
  bench.expect(names[0], {12, 10, 13, 11});
  bench.run();
}

CASE(random_numbers) {
  Bench bench;
  Graph &graph = bench.graph;
  Sequence &program = bench.program;
  const Tensor like = bench.tensor(FLOAT, {4000}, Values(4000, 1)),
               seed = bench.tensor(UNSIGNED_INT, {2}, {5, 6});
  const auto reduced = [&](const Tensor &x, Operation operation) {
    return popops::reduce(graph, popops::cast(graph, x, FLOAT, program), {0}, operation, program);
  };
  const auto mean = [&](const Tensor &x) {
    return popops::div(graph, reduced(x, Operation::ADD), 4000.f, program);
  };
  const Tensor dice = poprand::uniform(graph, &seed, 1, like, INT, 1, 6, program);
  bench.expect(reduced(dice, Operation::MIN), {1});
  bench.expect(reduced(dice, Operation::MAX), {6});
  bench.expect(mean(poprand::normal(graph, &seed, 2, like, HALF, 3, 1, program)), {3}, 0.03);
  bench.expect(mean(poprand::dropout(graph, &seed, 3, like, like, 0.25, 4, program)), {1}, 0.06);
  // Cut at 1.5, a normal distribution has a variance of 0.551, and a uniform one of 0.75.
  const Tensor cut = poprand::truncatedNormal(graph, &seed, 4, like, FLOAT, -2, 3, 1.5, program);
  const Tensor gaps =
      popops::map(graph, popops::expr::Square((popops::expr::_1 + 2) / 3), {cut}, program);
  bench.expect(mean(gaps), {0.551}, 0.025);
  bench.expect(reduced(gaps, Operation::MAX), {2.25}, 0.01);
  const auto coins = [&](const Tensor *from) {
    return poprand::bernoulli(graph, from, 0, like, FLOAT, 0.5, program);
  };
  const auto agree = [&](const Tensor &a, const Tensor &b) {
    return mean(popops::eq(graph, a, b, program));
  };
  bench.expect(agree(coins(&seed), coins(&seed)), {1});
  poprand::setSeed(graph, seed, 7, program);
  const Tensor first = coins(nullptr);
  bench.expect(agree(first, coins(nullptr)), {0.5}, 0.03);
  poprand::setSeed(graph, seed, 7, program);
  bench.expect(agree(first, coins(nullptr)), {1});
  bench.run();
}

int main(int count, char **arguments) { return runCase(count, arguments); }
