package codec

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// protoLinker turns .proto files into descriptors. It leaves custom options
// alone, since they change neither the wire nor the JSON; so a file that is
// imported only for its options need not be there.
type protoLinker struct {
	sources map[string]*descriptorpb.FileDescriptorProto // each is taken out as it is linked
	files   protoregistry.Files
}

// compileGivenProto takes .proto text, or a descriptor set as bytes or in base64.
func compileGivenProto(schema []byte, message string) (*protoMessage, error) {
	files := descriptorSet(schema)
	if files == nil {
		file, err := parseProto("schema.proto", string(schema))
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	compiled, err := compileProto(files)
	if err != nil {
		return nil, err
	}
	if message == "" && compiled.main.Messages().Len() > 1 {
		return nil, compiled.whichMessage()
	}
	return compiled.find(message)
}

func descriptorSet(schema []byte) []*descriptorpb.FileDescriptorProto {
	if decoded, err := base64.StdEncoding.AppendDecode(nil, bytes.TrimSpace(schema)); err == nil {
		schema = decoded
	}
	var set descriptorpb.FileDescriptorSet
	if proto.Unmarshal(schema, &set) != nil || len(set.File) == 0 || !strings.HasSuffix(set.File[0].GetName(), ".proto") {
		return nil
	}
	return set.File
}

// parseProto takes text, or the descriptor in base64 that some clients register.
func parseProto(name, text string) (*descriptorpb.FileDescriptorProto, error) {
	if serialized, err := base64.StdEncoding.DecodeString(text); err == nil {
		file := new(descriptorpb.FileDescriptorProto)
		if err := proto.Unmarshal(serialized, file); err == nil {
			file.Name = &name
			return file, nil
		}
	}
	handler := reporter.NewHandler(nil)
	syntax, err := parser.Parse(name, strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	// Validation is left to protodesc. The parser's would refuse the spelled-out
	// map entries in the text that Confluent's registry makes of a descriptor.
	result, err := parser.ResultFromAST(syntax, false, handler)
	if err != nil {
		return nil, err
	}
	_, err = options.InterpretUnlinkedOptions(result)
	return result.FileDescriptorProto(), err
}

// compileProto compiles files, of which the last is the main one.
func compileProto(files []*descriptorpb.FileDescriptorProto) (*protoSchema, error) {
	l := protoLinker{sources: map[string]*descriptorpb.FileDescriptorProto{}}
	names := slices.Clone(anyMayHold)
	for _, file := range files {
		l.sources[file.GetName()], names = file, append(names, file.GetName())
	}
	var last protoreflect.FileDescriptor
	for _, name := range names {
		var err error
		if last, err = l.link(name); err != nil {
			return nil, err
		}
	}
	return planProto(&l.files, last)
}

var errNoImport = errors.New("no such file")

func (l *protoLinker) link(name string) (file protoreflect.FileDescriptor, err error) {
	if file, err = l.files.FindFileByPath(name); err == nil {
		return file, nil
	}
	source := l.sources[name]
	delete(l.sources, name) // which ends a cycle of imports
	if standard, err := protoregistry.GlobalFiles.FindFileByPath(name); err == nil && strings.HasPrefix(name, "google/protobuf/") {
		for i := range standard.Imports().Len() {
			if _, err := l.link(standard.Imports().Get(i).Path()); err != nil {
				return nil, err
			}
		}
		return standard, l.files.RegisterFile(standard)
	}
	if source == nil {
		text, ok := commonProto(name)
		if !ok {
			return nil, errNoImport
		}
		if source, err = parseProto(name, text); err != nil {
			return nil, err
		}
	}
	var missing []string
	for _, imported := range source.Dependency {
		if _, err := l.link(imported); errors.Is(err, errNoImport) {
			missing = append(missing, imported)
		} else if err != nil {
			return nil, err
		}
	}
	withoutImports(source, missing)
	file, err = protodesc.NewFile(source, &l.files)
	// The library applies delimited encoding only to fields that it knows beforehand to be messages.
	if err == nil && file.Syntax() == protoreflect.Editions {
		file, err = protodesc.NewFile(protodesc.ToFileDescriptorProto(file), &l.files)
	}
	if err == nil {
		err = l.files.RegisterFile(file)
	}
	if err != nil && missing != nil {
		return nil, fmt.Errorf("%s; it imports %s, which is not there (protoc --include_imports makes a descriptor set that holds it)",
			protoProblem(err), strings.Join(missing, ", "))
	} else if err != nil {
		return nil, errors.New(protoProblem(err))
	}
	return file, nil
}

func withoutImports(file *descriptorpb.FileDescriptorProto, missing []string) {
	imports, public := file.Dependency, file.PublicDependency
	file.Dependency, file.PublicDependency, file.WeakDependency = nil, nil, nil
	file.Service = nil // whose types may be in the missing files
	for i, name := range imports {
		if slices.Contains(missing, name) {
			continue
		}
		if slices.Contains(public, int32(i)) {
			file.PublicDependency = append(file.PublicDependency, int32(len(file.Dependency)))
		}
		file.Dependency = append(file.Dependency, name)
	}
}

// protoProblem drops the library's prefix, whose space differs from build to build.
func protoProblem(err error) string {
	return strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:"))
}
