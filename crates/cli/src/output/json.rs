//! One JSON object a line. Unlike arrow's writer, this takes every type, and loses no NaN or repeated name.

use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, downcast_run_array};
use arrow::datatypes::{DataType, Fields, Schema};
use ringscan::internal::distinct_names;

use ringscan_writer::text::{formatter, with_known_zones};

/// Appends one row of an array.
pub(super) type Encoder<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result<()> + 'a>;

pub(super) fn write(
    out: &mut impl Write,
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    let mut line = Vec::new();
    for batch in batches {
        let batch = batch?;
        let columns = with_known_zones(&batch)?;
        let mut encode = object(schema.fields(), &columns)?;
        for row in 0..batch.num_rows() {
            line.clear();
            encode(row, &mut line)?;
            line.push(b'\n');
            out.write_all(&line)?;
        }
    }
    Ok(())
}

pub(super) fn encoder(array: &dyn Array) -> Result<Encoder<'_>> {
    use DataType::*;
    let mut encode = match array.data_type() {
        Struct(fields) => object(fields, array.as_struct().columns())?,
        List(_) => list(array.as_list::<i32>().values(), span(array.as_list::<i32>().value_offsets()))?,
        LargeList(_) => list(array.as_list::<i64>().values(), span(array.as_list::<i64>().value_offsets()))?,
        ListView(_) => {
            let views = array.as_list_view::<i32>();
            list(views.values(), |row| {
                views.value_offset(row) as usize..(views.value_offset(row) + views.value_size(row)) as usize
            })?
        }
        LargeListView(_) => {
            let views = array.as_list_view::<i64>();
            list(views.values(), |row| {
                views.value_offset(row) as usize..(views.value_offset(row) + views.value_size(row)) as usize
            })?
        }
        &FixedSizeList(_, size) => {
            list(array.as_fixed_size_list().values(), move |row| row * size as usize..(row + 1) * size as usize)?
        }
        Map(..) => map(array)?,
        Union(fields, _) => {
            let union = array.as_union();
            let members = fields.iter().map(|(code, _)| Ok((code, encoder(union.child(code))?)));
            let mut members = members.collect::<Result<std::collections::HashMap<_, _>>>()?;
            Box::new(move |row, out: &mut Vec<u8>| {
                members.get_mut(&union.type_id(row)).context("a union has an unknown type code")?(
                    union.value_offset(row),
                    out,
                )
            })
        }
        Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let (keys, mut values) =
                (array.as_any_dictionary().normalized_keys(), encoder(array.as_any_dictionary().values())?);
            Box::new(move |row, out: &mut Vec<u8>| values(keys[row], out))
        }
        RunEndEncoded(..) => downcast_run_array! {
            array => {
                let mut values = encoder(array.values())?;
                Box::new(move |row, out: &mut Vec<u8>| values(array.get_physical_index(row), out)) as Encoder<'_>
            },
            _ => scalar(array)?,
        },
        _ => scalar(array)?,
    };
    let nulls = array.logical_nulls();
    Ok(Box::new(move |row, out| match &nulls {
        Some(nulls) if nulls.is_null(row) => Ok(out.write_all(b"null")?),
        _ => encode(row, out),
    }))
}

fn scalar(array: &dyn Array) -> Result<Encoder<'_>> {
    let (formatter, mut text) = (formatter(array)?, String::new());
    let (is_bare, is_float) =
        (array.data_type().is_numeric() || *array.data_type() == DataType::Boolean, array.data_type().is_floating());
    Ok(Box::new(move |row, out| {
        text.clear();
        formatter.value(row).write(&mut text).context("a value cannot be shown as text; use --format arrow")?;
        match text.as_str() {
            "NaN" if is_float => out.extend(b"\"NaN\""),
            "inf" if is_float => out.extend(b"\"Infinity\""),
            "-inf" if is_float => out.extend(b"\"-Infinity\""),
            bare if is_bare => out.extend(bare.as_bytes()),
            text => serde_json::to_writer(out, text)?,
        }
        Ok(())
    }))
}

fn object<'a>(fields: &Fields, columns: &'a [ArrayRef]) -> Result<Encoder<'a>> {
    let member = |(name, column): (String, &'a ArrayRef)| Ok((serde_json::to_string(&name)? + ":", encoder(column)?));
    let mut members = distinct_names(fields).into_iter().zip(columns).map(member).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| {
        enclose(out, *b"{}", members.iter_mut(), |(key, value), out| {
            out.extend(key.as_bytes());
            value(row, out)
        })
    }))
}

fn list<'a>(items: &'a dyn Array, span: impl Fn(usize) -> Range<usize> + 'a) -> Result<Encoder<'a>> {
    let mut items = encoder(items)?;
    Ok(Box::new(move |row, out| enclose(out, *b"[]", span(row), &mut items)))
}

/// An object if the keys are strings, and otherwise a list of pairs.
fn map(array: &dyn Array) -> Result<Encoder<'_>> {
    let map = array.as_map();
    let span = span(map.value_offsets());
    if !map.key_type().is_string() {
        return list(map.entries(), span);
    }
    let (mut keys, mut values) = (encoder(map.keys())?, encoder(map.values())?);
    Ok(Box::new(move |row, out| {
        enclose(out, *b"{}", span(row), |entry, out| {
            keys(entry, out)?;
            out.push(b':');
            values(entry, out)
        })
    }))
}

fn span<O: arrow::array::OffsetSizeTrait>(offsets: &[O]) -> impl Fn(usize) -> Range<usize> {
    |row| offsets[row].as_usize()..offsets[row + 1].as_usize()
}

fn enclose<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    mut each: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (at, item) in items.enumerate() {
        out.extend((at > 0).then_some(b','));
        each(item, out)?;
    }
    out.push(close);
    Ok(())
}
