#include "backends/cuda/program_source.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

/// In a formula X, Y and Z stand for the operands, and A and B for the parameters.
std::string real_formula(const Elementwise& op) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  switch (op.function) {
    case Function::abs:
      return "fabs(X)";
    case Function::neg:
      return "-X";
    case Function::reciprocal:
      return "1 / X";
    case Function::round:
      return "rint(X)";
    case Function::clamp: {
      const std::string raised = op.alpha > -infinity ? "maths::at_least(X, A)" : "X";
      return op.beta < infinity ? join("maths::at_most(", raised, ", B)") : raised;
    }
    case Function::leaky_relu:
      return op.alpha > 0 && op.alpha <= 1 ? "fmax(X, A * X)" : "X < 0 ? A * X : X";
    case Function::elu:
      return "B * (X > 0 ? X : A * expm1(X))";
    case Function::sign:
    case Function::tanh:
    case Function::sigmoid:
    case Function::silu:
    case Function::softplus:
    case Function::mish:
    case Function::gelu:
    case Function::gelu_tanh:
      return join("maths::", to_string(op.function), "(X)");
    case Function::hard_sigmoid:
      return "maths::hard_sigmoid(X, A, B)";
    case Function::hard_swish:
      return "X * maths::hard_sigmoid(X, A, B)";
    case Function::is_nan:
      return "X != X";
    case Function::is_inf:
      return "fabs(X) == maths::infinity()";
    case Function::add:
      return "X + Y";
    case Function::sub:
      return "X - Y";
    case Function::mul:
      return "X * Y";
    case Function::div:
      return "X / Y";
    case Function::floor_div:
      return "floor(X / Y)";
    case Function::fmod:
      return "fmod(X, Y)";
    case Function::mod:
    case Function::pow:
      return join("maths::", to_string(op.function), "(X, Y)");
    case Function::prelu:
      return "X < 0 ? X * Y : X";
    default:
      return join(to_string(op.function), "(X)");
  }
}

/// The operands are i64 or u64. Empty for a function that only real numbers define.
std::string integer_formula(Function function) {
  switch (function) {
    case Function::floor:
    case Function::ceil:
    case Function::round:
      return "X";
    case Function::abs:
      return "integers::is_negative(X) ? 0 - (u64)X : (u64)X";
    case Function::neg:
      return "0 - (u64)X";
    case Function::sign:
      return "integers::is_negative(X) ? -1 : X != 0";
    case Function::clamp:
      return "maths::at_most(maths::at_least(X, A), B)";
    case Function::logical_not:
      return "X == 0";
    case Function::bitwise_not:
      return "~X";
    case Function::add:
      return "(u64)X + Y";
    case Function::sub:
      return "(u64)X - Y";
    case Function::mul:
      return "(u64)X * Y";
    case Function::prelu:
      return "integers::is_negative(X) ? (u64)X * Y : (u64)X";
    case Function::logical_and:
    case Function::bitwise_and:
      return "X & Y";
    case Function::logical_or:
    case Function::bitwise_or:
      return "X | Y";
    case Function::logical_xor:
    case Function::bitwise_xor:
      return "X ^ Y";
    default:
      return arity(function) == 2 ? join("integers::", to_string(function), "(X, Y)") : "";
  }
}

/// For the functions that are the same on reals and integers.
std::string shared_formula(Function function) {
  switch (function) {
    case Function::identity:
      return "X";
    case Function::min:
    case Function::max:
      return join("maths::", to_string(function), "(X, Y)");
    case Function::equal:
      return "X == Y";
    case Function::less:
      return "X < Y";
    case Function::less_equal:
      return "X <= Y";
    case Function::where:
      return "X != 0 ? Y : Z";
    default:
      return "";
  }
}

/// `number` as `dtype` holds it, to the bit.
std::string literal(double number, DType dtype) {
  if (dtype == DType::f64) return join("__longlong_as_double(", std::bit_cast<std::uint64_t>(number), "ull)");
  const Tensor stored = scalar_tensor(dtype, number);
  if (!is_float(dtype))
    return join("(", value_type(dtype), ")", static_cast<std::uint64_t>(read_integers(stored)[0]), "ull");
  return join("__uint_as_float(", std::bit_cast<std::uint32_t>(static_cast<float>(read_reals(stored)[0])), "u)");
}

/// Whether the program only scales, shifts and activates, so that a fused multiply-add changes no more than last
/// digits. In a difference, a rounding or a comparison it would: x * x - y * y could be negative where x equals y,
/// and a code could differ from the CPU's.
bool may_contract(const Program& program) {
  return std::ranges::all_of(program.instructions, [](const Instruction& instruction) {
    const Function function = instruction.operation.function;
    return instruction.is_literal || function == Function::add || function == Function::mul ||
           function == Function::prelu || (function >= Function::clamp && function <= Function::hard_swish);
  });
}

/// See kernels/codes.cuh.
std::string recoding(const Instruction& instruction) {
  const Elementwise& op = instruction.operation;
  const std::string x = join("r", instruction.operands[0]);
  const std::string scale = literal(op.alpha, DType::f32);
  const std::string zero = literal(op.beta, DType::f32);
  if (op.function == Function::dequantize) return join("centred(", x, ", ", zero, ") * ", scale);
  return join("Unrounded<", storage_type(instruction.dtype), ">{", x, op.alpha == 1 ? "" : " / " + scale, ", ", zero,
              "}");
}

/// The type of an instruction's register.
std::string register_type(const Instruction& instruction) {
  const bool quantizes = !instruction.is_literal && instruction.operation.function == Function::quantize;
  return quantizes ? join("Unrounded<", storage_type(instruction.dtype), ">")
                   : std::string(value_type(instruction.dtype));
}

std::string expression(const Instruction& instruction, const std::vector<DType>& registers, bool contracts) {
  const Elementwise& op = instruction.operation;
  if (instruction.is_literal) return literal(op.alpha, instruction.dtype);
  if (op.function == Function::cast) {
    return join("convert<", storage_type(instruction.dtype), ">(r", instruction.operands[0], ")");
  }
  if (op.function == Function::quantize || op.function == Function::dequantize) return recoding(instruction);
  const DType last = registers[instruction.operands[arity(op.function) - 1]];
  const DType first = op.function == Function::where ? last : registers[instruction.operands[0]];
  const Function function =
      first == DType::boolean && op.function == Function::bitwise_not ? Function::logical_not : op.function;

  std::string formula = shared_formula(function);
  const bool has_reals = is_float(first) || is_float(last);
  if (formula.empty() && !has_reals) formula = integer_formula(function);
  const bool is_real = has_reals || formula.empty();
  if (is_real && function == Function::mul && !contracts) formula = "maths::rounded_product(X, Y)";
  if (formula.empty()) formula = real_formula(op);

  const DType real = is_float(first) && first != DType::f64 && last != DType::f64 ? DType::f32 : DType::f64;
  const bool divides = function == Function::div || function == Function::floor_div || function == Function::mod ||
                       function == Function::fmod;
  // Dividing in 64 bits takes several times as long.
  const bool is_narrow = divides && first == last && size_of(first) <= 4;
  const DType integer =
      is_unsigned(first) ? (is_narrow ? DType::u32 : DType::u64) : (is_narrow ? DType::i32 : DType::i64);
  const std::string cast = join("(", value_type(is_real ? real : integer), ")");
  std::string text;
  for (const char letter : formula) {
    if (letter >= 'X' && letter <= 'Z') {
      text += join(cast, "r", instruction.operands[letter - 'X']);
    } else if (letter == 'A' || letter == 'B') {
      text += cast + literal(letter == 'A' ? op.alpha : op.beta, is_real ? real : first);
    } else {
      text += letter;
    }
  }
  return text;
}

}  // namespace

std::string_view storage_type(DType dtype) {
  constexpr auto names = std::to_array<std::string_view>(
      {"f32", "f16", "bf16", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "boolean", "e4m3", "e5m2"});
  return names.at(static_cast<std::size_t>(dtype));
}

std::string_view value_type(DType dtype) {
  if (is_float(dtype)) return dtype == DType::f64 ? "double" : "float";
  return dtype == DType::boolean ? "bool" : storage_type(dtype);
}

std::string result_type(const Program& program, DType last_input) {
  return program.empty() ? std::string(value_type(last_input)) : register_type(program.instructions.back());
}

std::string program_source(std::string_view name, const Program& program, std::span<const DType> inputs) {
  FERRULE_ASSERT(std::ssize(inputs) == program.inputs);
  std::vector<DType> registers;
  std::string parameters;
  for (const DType dtype : inputs) {
    parameters += join(registers.empty() ? "" : ", ", value_type(dtype), " r", registers.size());
    registers.push_back(dtype);
  }
  const bool contracts = may_contract(program);
  std::string body;
  for (const Instruction& instruction : program.instructions) {
    const std::string type = register_type(instruction);
    const std::string value = expression(instruction, registers, contracts);
    body += join("  const auto r", registers.size(), " = ",
                 type == value_type(instruction.dtype) ? join("convert<", type, ">(", value, ")") : value, ";\n");
    registers.push_back(instruction.dtype);
  }
  const bool has_integers = body.find("integers::") != std::string::npos;
  return join("#include \"", has_integers ? "integer_maths" : "maths", ".cuh\"\nDEVICE ",
              result_type(program, inputs.back()), " ", name, "(", parameters, ") {\n", body, "  return r",
              program.result(), ";\n}\n");
}

}  // namespace ferrule::cuda
