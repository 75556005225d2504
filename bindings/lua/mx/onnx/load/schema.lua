-- The part of onnx.proto that a model's meaning depends on, and its metadata. A star marks a repeated field.
local MESSAGES = {
  Model = [[1 ir_version int  2 producer_name string  3 producer_version string  4 domain string  5 model_version int
    6 doc_string string  7 graph Graph  8 opset_import *Opset  14 metadata_props *Entry  25 functions *Function]],
  Opset = "1 domain string  2 version int",
  Entry = "1 key string  2 value string",
  Function = [[1 name string  4 input *string  5 output *string  7 node *Node  9 opset_import *Opset  10 domain string
    11 attribute_proto *Attribute  13 overload string]],
  Graph = [[1 node *Node  2 name string  5 initializer *Tensor  11 input *Port  12 output *Port
    13 value_info *Notes  15 sparse_initializer *Sparse  16 metadata_props *Entry]],
  Notes = "1 name string  4 metadata_props *Entry",
  Node = [[1 input *string  2 output *string  3 name string  4 op_type string  5 attribute *Attribute  7 domain string
    8 overload string  9 metadata_props *Entry]],
  Attribute = [[1 name string  2 f float  3 i int  4 s string  5 t Tensor  6 g Graph  7 floats *float  8 ints *int
    9 strings *string  14 tp Type  20 type int  21 ref_attr_name string  22 sparse_tensor Sparse]],
  Tensor = [[1 dims *int  2 data_type int  3 segment Empty  4 float_data *range  5 int32_data *range
    7 int64_data *range  8 name string  9 raw_data *range  10 double_data *range  12 doc_string string
    13 external_data *Entry  14 data_location int]],
  Sparse = "1 values Tensor  2 indices Tensor  3 dims *int",
  Port = "1 name string  2 type Type",
  Type = [[1 tensor_type TensorType  4 sequence_type Container  5 map_type Empty  7 opaque_type Empty
    8 sparse_tensor_type Empty  9 optional_type Container]],
  TensorType = "1 elem_type int  2 shape Shape",
  Container = "1 elem_type Type",
  Shape = "1 dim *Dimension",
  Dimension = "1 dim_value int  2 dim_param string",
  Empty = "",
}

local schema = {} ---@type mx.onnx.Schema
for message, fields in pairs(MESSAGES) do
  schema[message] = {}
  for number, name, star, kind in fields:gmatch "(%d+) (%S+) (%*?)(%a+)" do
    schema[message][tonumber(number)] = { name, kind, star == "*" }
  end
end
return schema
